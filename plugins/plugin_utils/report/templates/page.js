"use strict";
const nodes = [...document.querySelectorAll("#nodes > details")];
const search = document.querySelector("#search");
const input = search.querySelector("input");
const words = nodes.map((node) => node.dataset.words.toLowerCase());
const isFilter = (hash) => /^#(only|find)=/.test(hash);
let listAddress = "#"; // what the address is while no node is open

// The markup in a noscript element is the template's own, with all text from nodes escaped.
function unfold(node) {
  const folded = node.querySelector("noscript");
  if (folded) folded.outerHTML = folded.textContent;
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

// #only= has names, and #find= has words.
function filter(hash) {
  listAddress = isFilter(hash) ? hash : "#";
  const value = listAddress.slice("#find=".length);
  const only = hash.startsWith("#only=") && new Set(value.split(",").map((name) => `node-${decoded(name)}`));
  input.value = only ? "" : decoded(value);
  const wanted = input.value.toLowerCase().split(/\s+/);
  const matches = (node, number) => (only ? only.has(node.id) : wanted.every((word) => words[number].includes(word)));
  nodes.forEach((node, number) => (node.hidden = !matches(node, number)));
  search.querySelector("output").value = `${nodes.filter((node) => !node.hidden).length} of ${nodes.length}`;
  search.querySelector("a").hidden = !value;
}

// The address names the one node that is open, or the filter. Returns that node.
function follow(hash) {
  const named = nodes.find((node) => node.id === decoded(hash.slice(1)));
  if (!named || named.hidden) filter(hash);
  if (named) unfold(named);
  nodes.forEach((node) => (node.open = node === named));
  return named;
}

function show(hash) {
  (follow(hash) ?? (isFilter(hash) ? search.parentElement : null))?.scrollIntoView();
}

function remember(hash) {
  if (hash !== (location.hash || "#")) history.pushState(null, "", hash);
}

document.addEventListener("toggle", (event) => event.target.open && unfold(event.target), true);
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]')?.getAttribute("href");
  const row = event.target.closest("summary.row")?.parentElement;
  if (!(link || row) || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const hash = link ?? (row.open ? listAddress : `#${encodeURIComponent(row.id)}`);
  remember(hash);
  if (link) show(hash);
  else follow(hash)?.firstElementChild.scrollIntoView({ block: "nearest" });
  if (link && isFilter(link)) input.focus({ preventScroll: true });
});
input.addEventListener("input", () => {
  const hash = `#find=${encodeURIComponent(input.value)}`;
  if (location.hash.startsWith("#find=")) history.replaceState(null, "", hash);
  else remember(hash);
  follow(hash);
});
addEventListener("hashchange", () => show(location.hash));
search.hidden = nodes.length < 2;
filter("");
nodes.filter((node) => node.open).forEach(unfold);
if (location.hash) show(location.hash);
