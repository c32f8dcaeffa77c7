// The receipt's search. Names reach the page as text nodes only.
"use strict";

const byId = (id) => document.getElementById(id);
const commas = (number) => number.toLocaleString("en-US");
const fold = (text) => text.normalize("NFC").toLowerCase();

async function unpack(block) {
  const binary = atob(block);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

function size(bytes) {
  if (bytes === null) return "–";
  let power = 0;
  for (; bytes >= 1024 && power < 5; power++) bytes /= 1024;
  return `${Number(bytes.toFixed(1))} ${["B", "KB", "MB", "GB", "TB", "PB"][power]}`;
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function tableRow([status, source, target, bytes, attempts, engine, job, error, change]) {
  const paths = element("td", "", element("code", "", target), element("code", "soft", source));
  if (error) paths.append(element("span", "error", error));
  return element(
    "tr",
    "",
    element("td", "", element("span", `pill ${status}`, status), " ", element("span", "soft", change)),
    paths,
    element("td", "number", size(bytes)),
    element("td", "number", attempts ?? "–"),
    element("td", "", engine || "–"),
    element("td", "number", job ?? "–"),
  );
}

async function startReceipt() {
  const body = byId("rows");
  const pageRows = Number(body.dataset.pageRows);
  const leftOut = Number(body.dataset.leftOut);
  if (typeof DecompressionStream === "undefined") {
    byId("found").textContent = "Only the first rows are shown. Searching needs a newer browser.";
    return;
  }
  byId("found").textContent = "Loading…";
  const rows = (await Promise.all(byId("blocks").textContent.split(" ").map(unpack))).flat();
  let texts; // made at the first search
  let matches = rows;
  let start = 0;

  function show(from) {
    start = from;
    const page = matches.slice(start, start + pageRows);
    body.replaceChildren(...page.map(tableRow));
    const range = `${commas(start + 1)}–${commas(start + page.length)} of ${commas(matches.length)}`;
    const caveat = leftOut ? ` (${commas(leftOut)} rows are not on this page)` : "";
    byId("found").textContent = (page.length ? range : "No row matches") + caveat;
    byId("previous").disabled = start === 0;
    byId("next").disabled = start + pageRows >= matches.length;
  }

  function search() {
    const words = fold(byId("search").value).split(/\s+/).filter(Boolean);
    const status = byId("status").value;
    if (words.length) texts ??= rows.map((row) => fold(`${row[0]} ${row[1]} ${row[2]} ${row[7]}`));
    matches = rows.filter(
      (row, at) =>
        (!status || row[0] === status || row[8] === status) &&
        words.every((word) => texts[at].includes(word)),
    );
    show(0);
  }

  byId("search").addEventListener("input", search);
  byId("status").addEventListener("change", search);
  byId("previous").addEventListener("click", () => show(start - pageRows));
  byId("next").addEventListener("click", () => show(start + pageRows));
  search();
}

if (byId("blocks")) startReceipt();
