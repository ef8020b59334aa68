// A service worker that keeps the page's files, so that conversations can be read while the server is down.
// The server is always asked first. It puts EDITION before this text.

const CACHE = `framework.${EDITION.digest}`;
const ADDRESSES = EDITION.files.map((file) => new URL(file, registration.scope).href);

async function deleteCaches(kept) {
  const names = (await caches.keys()).filter((name) => name.startsWith("framework.") && name !== kept);
  await Promise.all(names.map((name) => caches.delete(name)));
}

const cached = (request) => caches.match(request, { cacheName: CACHE, ignoreVary: true });

async function answer(request) {
  const response = await fetch(request).catch(() => null);
  const isDown = !response || response.status >= 500; // a proxy answers in its place
  if (isDown) return (await cached(request)) ?? response ?? Response.error();
  const isAnotherProgram = request.mode === "navigate" && !response.headers.has("x-framework-page");
  if (isAnotherProgram) await Promise.all([registration.unregister(), deleteCaches()]);
  return response;
}

addEventListener("install", (event) => {
  skipWaiting();
  event.waitUntil(caches.open(CACHE).then((cache) => cache.addAll(ADDRESSES)));
});
addEventListener("activate", (event) => event.waitUntil(deleteCaches(CACHE)));
addEventListener("fetch", (event) => {
  const { method, url } = event.request;
  if (method === "GET" && ADDRESSES.includes(url.split("#")[0])) event.respondWith(answer(event.request));
});
