// Signs in, shows the view that the URL names, and polls.

import { events, forgetKey, get, hasAccess, isDev, signIn } from "./api.js";
import { refreshCharts } from "./chart.js";
import { byId } from "./dom.js";
import { followMail, showMail } from "./mail.js";
import { showStats } from "./overview.js";
import { showSuppressions } from "./suppressions.js";
import { local } from "./words.js";

const POLL_EVERY = 2000;
const REFUSED_ITEM = "mqd refused the key";
const nav = document.querySelector("nav");

let view;
let timer;
let isPolling = false;
let polledAt = -Infinity;
let answeredAt;

function route() {
  const [name, query] = location.hash.slice(1).split("?");
  const home = isDev ? "mail" : "overview";
  view = !hasAccess() ? "sign-in" : ["overview", "mail", "suppressed"].includes(name) ? name : home;
  for (const each of ["sign-in", "overview", "mail", "suppressed"]) byId(each).hidden = each !== view;
  for (const link of nav.children) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  nav.hidden = !hasAccess();
  byId("sign-out").hidden = isDev || !hasAccess();
  if (view === "sign-in") byId("key").focus();
  if (view === "mail") showMail(new URLSearchParams(query));
  if (view === "suppressed") showSuppressions();
  if (view === "overview") refreshCharts().catch(showOutage);
  poll();
}

/** Polls when it is due. A hidden tab asks for nothing, and a slow daemon is not asked twice at once. */
async function poll() {
  clearTimeout(timer);
  if (isPolling || document.hidden || !hasAccess()) return;
  if (performance.now() - polledAt >= POLL_EVERY) {
    isPolling = true;
    polledAt = performance.now();
    await refresh().catch(showOutage);
    isPolling = false;
  }
  timer = setTimeout(poll, polledAt + POLL_EVERY - performance.now());
}

async function refresh() {
  const stats = await get("stats");
  showStats(stats);
  document.title = stats.trouble.length ? `(${stats.trouble.length}) mqd` : "mqd";
  answeredAt = Date.now();
  if (view === "mail") await followMail(stats);
  if (view === "overview") await refreshCharts();
  byId("outage").textContent = "";
}

function showOutage(error) {
  const age = answeredAt ? ` What you see is from ${local(answeredAt, { seconds: true })}.` : "";
  const text = `${error.message}.${age} This page keeps trying.`;
  // A screen reader would read it out again at each poll.
  if (byId("outage").textContent !== text) byId("outage").textContent = text;
  document.title = "(offline) mqd";
}

/** Reloads, so that no mail stays in the page. */
function signOut() {
  forgetKey();
  location.replace(location.pathname);
}

byId("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await signIn(byId("key").value.trim());
  } catch (error) {
    byId("refusal").textContent = `Not signed in: ${error.message}.`;
    byId("key").select();
    return;
  }
  byId("key").value = "";
  route();
};
byId("sign-out").onclick = signOut;
events.addEventListener("refused", () => {
  sessionStorage.setItem(REFUSED_ITEM, "mqd no longer accepts your key. Sign in again.");
  signOut();
});
events.addEventListener("changed", () => {
  polledAt = -Infinity;
  poll();
});
document.addEventListener("visibilitychange", poll);
window.addEventListener("hashchange", route);

byId("refusal").textContent = sessionStorage.getItem(REFUSED_ITEM);
sessionStorage.removeItem(REFUSED_ITEM);
if (isDev) nav.children[1].textContent = "Inbox";
route();
