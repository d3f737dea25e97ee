// Puts a player in the place of each GIF, so that it can be paused and stepped. tools/animations.py supplies the frames.
"use strict";

{
  const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

  // A frame holds only the tiles that changed, so going backwards means going through them from the start.
  function draw(canvas, atlas, { tile, frames }, index) {
    const corner = (place, width) => {
      const columns = Math.ceil(width / tile);
      return [(place % columns) * tile, Math.floor(place / columns) * tile];
    };
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, canvas.width, canvas.height);
    for (const [to, from] of new Map(frames.slice(0, index + 1).flatMap(([, changes]) => changes))) {
      context.drawImage(atlas, ...corner(from, atlas.width), tile, tile, ...corner(to, canvas.width), tile, tile);
    }
  }

  function replaceWithPlayer(gif, animation, atlas) {
    const { width, height, frames } = animation;
    const canvas = element("canvas", { width, height, role: "img", ariaLabel: gif.alt });
    const toggle = element("button", { onclick: () => (timer === null ? play() : pause()) });
    const back = element("button", { textContent: "Back", onclick: () => stopAt(index - 1) });
    const forward = element("button", { textContent: "Forward", onclick: () => stopAt(index + 1) });
    const slider = element("input", { type: "range", min: 1, max: frames.length, ariaLabel: "Frame" });
    let index = 0;
    let timer = null;

    function show(wanted) {
      index = (wanted + frames.length) % frames.length;
      slider.value = index + 1;
      slider.ariaValueText = `${index + 1} of ${frames.length}`;
      draw(canvas, atlas, animation, index);
    }

    function play() {
      const [milliseconds] = frames[index];
      toggle.textContent = "Pause";
      timer = setTimeout(() => {
        show(index + 1);
        play();
      }, milliseconds);
    }

    function pause() {
      clearTimeout(timer);
      timer = null;
      toggle.textContent = "Play";
    }

    function stopAt(wanted) {
      pause();
      show(wanted);
    }

    slider.oninput = () => stopAt(slider.valueAsNumber - 1);
    slider.onfocus = pause; // or a screen reader would announce every frame
    reducedMotion.addEventListener("change", () => reducedMotion.matches && pause());

    // These are spans because Markdown puts a picture inside a paragraph.
    const controls = element("span", { className: "controls" });
    const player = element("span", { className: "animation", role: "group", ariaLabel: "Animation" });
    controls.append(toggle, back, forward, slider);
    player.append(canvas, controls);
    gif.replaceWith(player);
    stopAt(0);
    if (!reducedMotion.matches) play();
  }

  for (const gif of document.querySelectorAll("img[data-animation]")) {
    const animation = JSON.parse(gif.dataset.animation);
    const atlas = new Image();
    atlas.onload = () => replaceWithPlayer(gif, animation, atlas);
    atlas.src = animation.atlas;
  }
}
