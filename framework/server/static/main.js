// Starts the page. state/ holds what it knows and does, storage/ keeps that, and view/ draws it.

import { followAddress } from "./state/address.js";
import { format } from "./state/formatting.js";
import { watchModels } from "./state/models.js";
import { loadPanels } from "./state/panels.js";
import { loadSettings } from "./state/settings.js";
import { observe, state, update } from "./state/store.js";
import { loadConversations } from "./storage/saving.js";
import { draw } from "./view/page.js";

loadSettings();
loadPanels();
watchModels();
await loadConversations();
await followAddress();
observe(draw);
observe(() => format(state.currentId));
update();
navigator.serviceWorker?.register("offline.js").catch(() => {}); // the page works without it
