// The list and the settings stand beside the conversation where there is room, and otherwise cover it.

import { recall, remember } from "../storage/local.js";
import { state, update } from "./store.js";

const ROOM = { list: matchMedia("(min-width: 860px)"), settings: matchMedia("(min-width: 1200px)") };

export const covering = () => Object.keys(ROOM).find((name) => state.panels[name] && !ROOM[name].matches);

export function showPanel(name, isOpen) {
  if (ROOM[name].matches) remember("localStorage", `panel.${name}`, isOpen);
  update({ panels: { ...state.panels, [name]: isOpen } });
}

export function loadPanels() {
  for (const [name, room] of Object.entries(ROOM)) {
    room.onchange = () => {
      update({ panels: { ...state.panels, [name]: room.matches && recall("localStorage", `panel.${name}`, true) } });
    };
    room.onchange();
  }
}
