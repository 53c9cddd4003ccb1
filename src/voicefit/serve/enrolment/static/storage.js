// The browser's storage, as JSON. A browser may refuse it, or have no room, so nothing here throws.

function store(area) {
  return {
    /** Null if nothing usable is stored. */
    get(key) {
      try {
        return JSON.parse(window[area].getItem(key));
      } catch {
        return null;
      }
    },
    /** Says whether it was stored. */
    set(key, value) {
      try {
        window[area].setItem(key, JSON.stringify(value));
        return true;
      } catch {
        return false;
      }
    },
  };
}

/** What all tabs share. */
export const local = store("localStorage");

const ofTab = store("sessionStorage");
const unstored = new Map();

/** What this tab remembers until it is closed, or where storage is refused, until a reload. */
export const session = {
  get: (name) => unstored.get(name) ?? ofTab.get(`voicefit-${name}`),
  set(name, value) {
    if (ofTab.set(`voicefit-${name}`, value)) unstored.delete(name);
    else unstored.set(name, value);
  },
};
