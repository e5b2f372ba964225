"use strict";

function applyFilters() {
  const text = document.getElementById("text").value.toLowerCase();
  const selects = [...document.querySelectorAll("select")].filter((select) => select.value);
  for (const section of document.querySelectorAll("#attention, #others")) {
    const entries = [...section.querySelectorAll(".entry")];
    for (const entry of entries) {
      entry.hidden =
        selects.some((select) => entry.dataset[select.id] !== select.value) ||
        (text !== "" && !entry.textContent.toLowerCase().includes(text));
    }
    const shown = entries.filter((entry) => !entry.hidden).length;
    section.querySelector("output").textContent = `${shown} of ${entries.length}`;
  }
}

// The filters can be given in the address, as in report.html#status=refused&text=git.
for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
  const control = document.getElementById(name);
  if (control?.parentElement.tagName === "NAV") control.value = value;
}
document.querySelector("nav").addEventListener("input", applyFilters);
applyFilters();
