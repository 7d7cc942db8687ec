// Who gets no mail: looks them up, adds, removes, imports and exports. Also the reports that matched nothing.

import { confirmed, perform } from "./actions.js";
import { get, post, upload } from "./api.js";
import { byId, el, render } from "./dom.js";
import { local, number } from "./words.js";

const PAGE = 50;

let items = [];

export async function showSuppressions(cursor) {
  const recipient = byId("address").value.trim();
  try {
    const page = await get("suppression.list", { recipient, limit: PAGE, cursor: cursor ?? "" });
    items = cursor ? [...items, ...page.items] : page.items;
    render(byId("entries"),
      items.length ? el("ul.rows", {}, items.map(entry)) : el("p.empty", {}, "None is suppressed."),
      page.cursor && el("button.more", { onclick: () => showSuppressions(page.cursor) }, "Show more"));
    const reports = (await get("bounce.unmatched", { limit: PAGE })).items;
    render(byId("unmatched"),
      reports.length ? el("ul.rows", {}, reports.map(report)) : el("p.empty", {}, "There are none."));
  } catch (error) {
    render(byId("entries"), el("p.empty.error", { role: "alert" }, `That failed: ${error.message}.`));
  }
}

const change = (work) => perform(work).then(() => showSuppressions());

function entry({ recipient, scope, reason, created_at: at }) {
  const onclick = () => change(async () => {
    if (!(await confirmed(`Remove ${recipient}`, `Mail will go to it again. It was: ${reason}`))) return "";
    await post("suppression.remove", { recipient, scope });
    return `Removed ${recipient}.`;
  });
  return el("li", { "data-key": `${recipient} ${scope}` },
    el("div.heading", {},
      el("h3", {}, recipient, el("span.badge.plain", {}, scope)),
      el("button", { onclick, "aria-label": `Remove: ${recipient}` }, "Remove")),
    el("p.quiet", {}, `${local(at)} · ${reason}`));
}

function report({ at, source, kind, recipient, reason, cause }) {
  return el("li", {},
    el("h3", {}, recipient ?? "(no recipient)", kind && el("span.badge.plain", {}, kind)),
    el("p.quiet", {}, `${local(at)} · by ${source} · ${cause}`),
    el("samp", {}, reason));
}

const added = ({ added: count, rejected_count: bad, rejected: [first] }) =>
  `Added ${number(count)}.${bad ? ` Left out ${number(bad)}, such as ${first.value}: ${first.reason}` : ""}`;

const cell = (text) => `"${text.replaceAll('"', '""')}"`;

async function exportAll() {
  const lines = ["\ufeffemail,scope,reason,created_at"];
  for (let cursor = ""; cursor !== null; ) {
    // The daemon guards the text, so that a spreadsheet runs no cell as a formula.
    const page = await get("suppression.list", { cursor, limit: 1000, for_spreadsheet: true });
    for (const each of page.items) {
      lines.push([each.recipient, each.scope, each.reason, each.created_at].map(cell).join());
    }
    cursor = page.cursor;
  }
  const href = URL.createObjectURL(new Blob([lines.join("\r\n")], { type: "text/csv" }));
  el("a", { href, download: "suppressed.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return `Exported ${number(lines.length - 1)}.`;
}

byId("lookup").onsubmit = (event) => {
  event.preventDefault();
  showSuppressions();
};
byId("suppress").onclick = () =>
  change(async () => added(await post("suppression.add", { recipient: byId("address").value })));
byId("export").onclick = () => perform(exportAll);
byId("import").onclick = () => byId("file").click();
byId("file").onchange = async ({ target }) => {
  const [file] = target.files;
  if (file) await change(async () => added(await upload("suppression.import", "recipient", file)));
  target.value = "";
};
