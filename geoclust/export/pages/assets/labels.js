// Region labels. A label is the name if that fits inside the region, and otherwise a badge with the number,
// which is offset on a leader line if it would cover the region. Labels never overlap or receive clicks.

const MAX_LABELS = 100; // with more regions, none is labeled
const BADGE_SIZE = 20; // pixels
const LEADER_LENGTHS = [28, 44, 62, 84, 110]; // pixels, in order of preference
const LEADER_DIRECTIONS = [1, 5, 7, 11, 0, 6, 2, 4, 8, 10, 3, 9]; // multiples of 30°, in order of preference
const CANDIDATE_OFFSETS = LEADER_LENGTHS.flatMap((length) =>
  LEADER_DIRECTIONS.map((direction) => {
    const angle = (-direction * Math.PI) / 6;
    return L.point(Math.cos(angle), Math.sin(angle)).multiplyBy(length);
  }),
);

function createCenteredBounds(center, width, height = width) {
  const halfSize = L.point(width / 2, height / 2);
  return L.bounds(center.subtract(halfSize), center.add(halfSize));
}

class RegionLabel {
  /** `computeClearance(aspectRatio)` is `GeometryArray.computeClearance` at the label's anchor. */
  constructor(map, latLng, region, computeClearance) {
    Object.assign(this, { latLng, computeClearance });
    this.clearance = computeClearance(1);
    this.badge = createElement("span", "badge", region.region);
    this.nameElement = region.renamed && Object.assign(createElement("span", "name", region.name), { dir: "auto" });
    this.leaderLine = createElement("span", "leader-line");
    this.element = createElement("div", "", this.leaderLine, this.badge, this.nameElement);
    const icon = L.divIcon({ html: this.element, className: "region-label", iconSize: [0, 0] });
    L.marker(latLng, { icon, keyboard: false, interactive: false }).addTo(map);
  }

  /** Cache the name's size in pixels, and the minimum map scale at which it fits inside the region. */
  measureName() {
    if (!this.nameElement || this.nameSize?.x) return;
    this.nameElement.hidden = false;
    this.nameSize = L.point(this.nameElement.offsetWidth, this.nameElement.offsetHeight);
    const aspectRatio = this.nameSize.x / this.nameSize.y;
    this.minNameScale = (0.6 * this.nameSize.y) / this.computeClearance(aspectRatio);
  }

  /** Show the name if `showsName`, else the badge at `offset`. A falsy `offset` hides the label. */
  setPlacement(showsName, offset) {
    this.element.hidden = !offset;
    if (!offset) return;
    if (this.nameElement) this.nameElement.hidden = !showsName;
    this.badge.hidden = showsName;
    this.badge.style.translate = `${offset.x}px ${offset.y}px`;
    const length = Math.hypot(offset.x, offset.y);
    this.leaderLine.hidden = length === 0;
    this.leaderLine.style.width = `${length}px`;
    this.leaderLine.style.rotate = `${Math.atan2(offset.y, offset.x)}rad`;
  }
}

/** Add a label to `map` for each region with a label point, and return them by descending clearance. */
function createRegionLabels(map, transform, regionGeometries, { regions, labelPoints }) {
  if (regions.length > MAX_LABELS) return [];
  const labels = regions.flatMap((region, regionIndex) => {
    const anchor = labelPoints[regionIndex];
    if (!anchor) return [];
    const computeClearance = (aspectRatio) => regionGeometries.computeClearance(regionIndex, anchor, aspectRatio);
    return new RegionLabel(map, transform.toLatLng(anchor), region, computeClearance);
  });
  return labels.sort((a, b) => b.clearance - a.clearance);
}

/** Place `labels` greedily, in order, so that none overlaps an earlier one or a small region. */
function placeRegionLabels(labels, map, transform) {
  const scale = transform.getScale(map.getZoom());
  const mapBounds = L.bounds([0, 0], map.getSize());
  const zeroOffset = L.point(0, 0);
  const anchors = labels.map((label) => map.latLngToContainerPoint(label.latLng));
  const isSmallRegion = labels.map((label) => label.clearance * scale < 0.6 * BADGE_SIZE);
  const smallRegionAnchors = anchors.filter((_, i) => isSmallRegion[i]);
  const reservedBounds = smallRegionAnchors.map((anchor) => createCenteredBounds(anchor, BADGE_SIZE / 2));

  function tryReserveBounds(bounds) {
    if (reservedBounds.some((reserved) => reserved.overlaps(bounds))) return false;
    reservedBounds.push(bounds);
    return true;
  }

  labels.forEach((label) => label.measureName());
  labels.forEach((label, i) => {
    const anchor = anchors[i];
    const getBadgeBounds = (offset) => createCenteredBounds(anchor.add(offset), BADGE_SIZE + 6);
    const canFitName = scale >= label.minNameScale;
    if (canFitName && tryReserveBounds(createCenteredBounds(anchor, label.nameSize.x, label.nameSize.y))) {
      label.setPlacement(true, zeroOffset);
    } else if (!isSmallRegion[i] && tryReserveBounds(getBadgeBounds(zeroOffset))) {
      label.setPlacement(false, zeroOffset);
    } else {
      const tryReserveOffset = (offset) => {
        const bounds = getBadgeBounds(offset);
        return mapBounds.contains(bounds) && tryReserveBounds(bounds);
      };
      label.setPlacement(false, mapBounds.contains(anchor) && CANDIDATE_OFFSETS.find(tryReserveOffset));
    }
  });
}
