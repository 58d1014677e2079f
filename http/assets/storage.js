// What the browser remembers. Where it forbids storage, nothing is remembered.

function storage(name) {
  return {
    get(key) {
      try {
        return window[name].getItem(`berth-${key}`);
      } catch {
        return null;
      }
    },
    set(key, value) {
      try {
        if (value === null) window[name].removeItem(`berth-${key}`);
        else window[name].setItem(`berth-${key}`, value);
      } catch {
        // As above.
      }
    },
  };
}

export const inTab = storage("sessionStorage");
export const inBrowser = storage("localStorage");
