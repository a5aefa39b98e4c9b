// The comparison page: shows the elements whose `data-k` and `data-setting` match the two menus.

const kMenu = document.getElementById("k");
const settingMenu = document.getElementById("setting");
const selectionControls = document.querySelectorAll(".key button, .maps button, .fits tr[data-k]");

function showSelectedFit() {
  const k = kMenu.value;
  const setting = String(settingMenu.selectedIndex);
  const isSelected = ({ dataset }) => (dataset.k ?? k) === k && (dataset.setting ?? setting) === setting;
  for (const element of document.querySelectorAll("section[data-k], .fit")) element.hidden = !isSelected(element);
  for (const control of selectionControls) control.setAttribute("aria-current", isSelected(control));
  for (const line of document.querySelectorAll(".chart [id*='-line-']")) {
    line.classList.toggle("selected", line.id.endsWith(`-line-${setting}`));
  }
  const fitDetails = document.querySelector(".fit:not([hidden])");
  const thumbnail = document.querySelector(".maps [aria-current=true] img");
  document.getElementById("no-fit").hidden = fitDetails !== null;
  if (thumbnail && !fitDetails.querySelector("img")) fitDetails.prepend(thumbnail.cloneNode());
}

kMenu.onchange = showSelectedFit;
settingMenu.onchange = showSelectedFit;
for (const control of selectionControls) {
  control.onclick = () => {
    const { k, setting } = control.dataset;
    settingMenu.selectedIndex = setting;
    kMenu.value = k ?? kMenu.value;
    showSelectedFit();
    if (!k) return; // a legend entry only highlights its line, so the page does not scroll
    settingMenu.focus({ preventScroll: true });
    document.getElementById("picked").scrollIntoView();
  };
}
showSelectedFit();
