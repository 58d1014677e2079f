// Not a module, so that the chosen theme is set before anything is painted.
try {
  document.documentElement.dataset.theme = localStorage.getItem("berth-theme") ?? "system";
} catch {
  // The browser forbids storage: the system's theme stays.
}
