// A proxy need not tell the server about its path prefix, but the browser always knows it.
// The address goes between a shell's single quotes, so it must hold none.
document.getElementById("address").textContent =
  (location.origin + location.pathname).replace(/\/$/, "").replaceAll("'", "%27");
