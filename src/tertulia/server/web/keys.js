// Where the key is kept: for one tab, or on the device. Signing out in one tab signs out all of them.

const KEY = `tertulia.key:${location.pathname}`;
const LAST_SIGN_OUT = `tertulia.signed-out:${location.pathname}`;

/** Each tab notes the last sign-out that it knows of, so that one which was asleep or closed catches up too. */
function catchUp() {
  const last = localStorage.getItem(LAST_SIGN_OUT);
  if (last === null || last === sessionStorage.getItem(LAST_SIGN_OUT)) return;
  for (const name of Object.keys(sessionStorage)) if (name.startsWith("tertulia.")) sessionStorage.removeItem(name);
  sessionStorage.setItem(LAST_SIGN_OUT, last);
}

export function stored() {
  catchUp();
  return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY) ?? "";
}

/** A new key displaces the remembered one, or the next tab would open as somebody else. */
export function keep(key, { remember }) {
  catchUp();
  sessionStorage.removeItem(KEY);
  if (localStorage.getItem(KEY) === key) return;
  localStorage.removeItem(KEY);
  (remember ? localStorage : sessionStorage).setItem(KEY, key);
}

export function forget(key) {
  for (const storage of [sessionStorage, localStorage]) if (storage.getItem(KEY) === key) storage.removeItem(KEY);
}

export function signOutEverywhere() {
  localStorage.removeItem(KEY);
  localStorage.setItem(LAST_SIGN_OUT, Date.now());
  catchUp();
}

/** Hear whenever another tab may have changed the key. */
export function watch(listener) {
  for (const type of ["storage", "pageshow"]) addEventListener(type, listener);
}
