// Geometry storage, path tracing and hit testing. Creating tens of thousands of Leaflet polygons
// takes seconds, so the geometries stay in typed arrays and are drawn directly on a canvas.
// A bbox is [minX, minY, maxX, maxY] in grid coordinates.

const POINT_RADIUS = 4; // pixels
const HIT_TEST_MARGIN = 5; // pixels: enough to include a point's circle
const WORLD_SIZE = 256; // pixels: the width of the Web Mercator square at zoom 0

/** Return whether bbox number `index` of the flat array `bboxes` intersects `bbox`. */
function intersectsBbox(bboxes, index, bbox) {
  const offset = 4 * index;
  return (
    bboxes[offset] <= bbox[2] &&
    bboxes[offset + 1] <= bbox[3] &&
    bboxes[offset + 2] >= bbox[0] &&
    bboxes[offset + 3] >= bbox[1]
  );
}

/** Return the bbox of the x, y pairs in `coordinates` from index `start` up to `end`. */
function computeBbox(coordinates, start, end) {
  let minX = Infinity;
  let minY = Infinity;
  let maxX = -Infinity;
  let maxY = -Infinity;
  for (let i = start; i < end; i += 2) {
    minX = Math.min(minX, coordinates[i]);
    maxX = Math.max(maxX, coordinates[i]);
    minY = Math.min(minY, coordinates[i + 1]);
    maxY = Math.max(maxY, coordinates[i + 1]);
  }
  return [minX, minY, maxX, maxY];
}

/** Return the prefix sums of `counts` times `stride`, starting with 0. */
function computeOffsets(counts, stride) {
  const offsets = new Int32Array(counts.length + 1);
  counts.forEach((count, i) => (offsets[i + 1] = offsets[i] + count * stride));
  return offsets;
}

/** Geometries on an integer grid, decoded from delta-encoded vertices. A line or a point counts as a ring. */
class GeometryArray {
  constructor({ steps: deltas, ringSizes, ringCounts, dimensions }) {
    this.length = ringCounts.length;
    this.dimensions = dimensions;
    this.ringOffsets = computeOffsets(ringCounts, 1); // by geometry
    this.coordinateOffsets = computeOffsets(ringSizes, 2); // by ring

    const coordinates = Int32Array.from(deltas);
    for (let i = 2; i < coordinates.length; i++) coordinates[i] += coordinates[i - 2];
    this.coordinates = coordinates;

    this.ringBboxes = new Int32Array(4 * ringSizes.length);
    for (let ring = 0; ring < ringSizes.length; ring++) {
      const bbox = computeBbox(coordinates, this.coordinateOffsets[ring], this.coordinateOffsets[ring + 1]);
      this.ringBboxes.set(bbox, 4 * ring);
    }
    this.bboxes = new Float64Array(4 * this.length);
    for (let index = 0; index < this.length; index++) {
      const bbox = computeBbox(this.ringBboxes, 4 * this.ringOffsets[index], 4 * this.ringOffsets[index + 1]);
      this.bboxes.set(bbox, 4 * index);
    }
  }

  /** Return the bbox of geometry `index`, or undefined if it is empty. */
  getBbox(index) {
    const bbox = [...this.bboxes.subarray(4 * index, 4 * index + 4)];
    return bbox.every(Number.isFinite) ? bbox : undefined;
  }

  /** Return the rings of geometry `index`, each as an array of [x, y]. */
  getRings(index) {
    const rings = [];
    for (let ring = this.ringOffsets[index]; ring < this.ringOffsets[index + 1]; ring++) {
      const xy = this.coordinates.subarray(this.coordinateOffsets[ring], this.coordinateOffsets[ring + 1]);
      rings.push(Array.from({ length: xy.length / 2 }, (_, i) => [xy[2 * i], xy[2 * i + 1]]));
    }
    return rings;
  }

  /** Return the distance from [x, y] to the boundary of geometry `index`, with x divided by `aspectRatio`.
   *  That is half the height of the largest ellipse of that aspect ratio that fits around the point. */
  computeClearance(index, [x, y], aspectRatio) {
    const { coordinates } = this;
    let minSquaredDistance = Infinity;
    for (let ring = this.ringOffsets[index]; ring < this.ringOffsets[index + 1]; ring++) {
      const start = this.coordinateOffsets[ring];
      const end = this.coordinateOffsets[ring + 1];
      for (let i = start, previous = end - 2; i < end; previous = i, i += 2) {
        const startX = (coordinates[previous] - x) / aspectRatio;
        const startY = coordinates[previous + 1] - y;
        const dx = (coordinates[i] - coordinates[previous]) / aspectRatio;
        const dy = coordinates[i + 1] - coordinates[previous + 1];
        const projection = -(startX * dx + startY * dy) / (dx * dx + dy * dy || 1);
        const fraction = Math.min(1, Math.max(0, projection));
        const squaredDistance = (startX + fraction * dx) ** 2 + (startY + fraction * dy) ** 2;
        minSquaredDistance = Math.min(minSquaredDistance, squaredDistance);
      }
    }
    return Math.sqrt(minSquaredDistance);
  }

  /** Return the indices of the geometries whose bbox intersects `bbox`. */
  queryBbox(bbox) {
    const indices = [];
    for (let index = 0; index < this.length; index++) {
      if (intersectsBbox(this.bboxes, index, bbox)) indices.push(index);
    }
    return indices;
  }

  /** Add the rings of geometry `index` that intersect the viewport's bbox to `path`, in viewport pixels. */
  tracePath(index, path, { originX, originY, scale, bbox }) {
    const { coordinates } = this;
    const isPoint = this.dimensions[index] === 0;
    const isPolygon = this.dimensions[index] === 2;
    for (let ring = this.ringOffsets[index]; ring < this.ringOffsets[index + 1]; ring++) {
      if (!intersectsBbox(this.ringBboxes, ring, bbox)) continue;
      const start = this.coordinateOffsets[ring];
      const end = this.coordinateOffsets[ring + 1];
      const startX = (coordinates[start] - originX) * scale;
      const startY = (coordinates[start + 1] - originY) * scale;
      path.moveTo(isPoint ? startX + POINT_RADIUS : startX, startY);
      if (isPoint) path.arc(startX, startY, POINT_RADIUS, 0, 2 * Math.PI);
      for (let i = start + 2; i < end; i += 2) {
        path.lineTo((coordinates[i] - originX) * scale, (coordinates[i + 1] - originY) * scale);
      }
      if (isPolygon) path.lineTo(startX, startY);
    }
  }

  /** Return the index of the geometry at grid coordinates x, y, or undefined. `scale` is pixels per grid step. */
  hitTest(x, y, scale) {
    const context = document.createElement("canvas").getContext("2d");
    const margin = HIT_TEST_MARGIN / scale;
    const bbox = [x - margin, y - margin, x + margin, y + margin];
    return this.queryBbox(bbox).find((index) => {
      const path = new Path2D();
      this.tracePath(index, path, { originX: x, originY: y, scale, bbox });
      return context.isPointInPath(path, 0, 0, "evenodd");
    });
  }
}

/** Converts between grid coordinates and LatLng. `left`, `top` and `step` are in widths of the Web Mercator square. */
class GridTransform {
  constructor({ left, top, step }) {
    Object.assign(this, { left, top, step });
  }

  /** Return the pixels per grid step at `zoom`. */
  getScale(zoom) {
    return WORLD_SIZE * 2 ** zoom * this.step;
  }

  toLatLng([x, y]) {
    const point = L.point(this.left + x * this.step, this.top + y * this.step);
    return L.CRS.EPSG3857.pointToLatLng(point.multiplyBy(WORLD_SIZE), 0);
  }

  toLatLngBounds([minX, minY, maxX, maxY]) {
    return L.latLngBounds(this.toLatLng([minX, minY]), this.toLatLng([maxX, maxY]));
  }

  fromLatLng(latLng) {
    const { x, y } = L.CRS.EPSG3857.latLngToPoint(latLng, 0).divideBy(WORLD_SIZE);
    return [(x - this.left) / this.step, (y - this.top) / this.step];
  }
}
