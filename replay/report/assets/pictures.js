// A chart as a PNG that stands alone: with its title, caption, run and legend.

const PICTURE = { width: 900, scale: 2, line: 18, inset: 16 };

/** Mark the charts within a node as being of `name`, which `facts` describe. */
function about(node, name, ...facts) {
  Object.assign(node.dataset, { subject: name, facts: facts.filter(Boolean).join(" · ") });
  return node;
}

/** The words are the page's own, so the two cannot disagree. */
function wordsAround(node) {
  const words = node.closest(".card").querySelector(".heading");
  const { subject, facts } = node.closest("[data-subject]").dataset;
  const hidden = hiddenSystems().length && `hidden: ${hiddenSystems().join(", ")}`;
  const lines = [
    words.querySelector("p")?.textContent,
    [subject, facts, hidden].filter(Boolean).join(" · "),
  ];
  return { title: words.querySelector("h3").textContent, subject, lines: lines.filter(Boolean) };
}

function pictureOf(node, title, lines) {
  const { width, line, inset } = PICTURE;
  const room = Math.floor((width - 2 * inset) / CHARACTER_PIXELS);
  const rows = lines.flatMap((text) => wrapped(text, room)).map(literal);
  const { data, layout } = plotted(node, width, node.clientHeight);
  const named = data.filter((trace) => trace.showlegend).length;
  const top = 3 * inset + line * (rows.length + 1);
  const heading = {
    text: `<b>${literal(shortened(title, 80))}</b>`,
    font: { color: themed("ink"), size: 16 },
    subtitle: { text: rows.join("<br>"), font: { color: themed("muted"), size: 12 } },
    x: inset / width,
    y: 1,
    yanchor: "top",
    pad: { t: inset + line / 2 },
  };
  const margin = { ...layout.margin, t: layout.margin.t + top };
  for (const side of "lrb") margin[side] += inset;
  const height = top + inset + Math.max(named ? 360 : 0, layout.height, 22 * named + 80);
  const legend = { font: { color: themed("ink") } };
  return { data, layout: { ...layout, title: heading, margin, height, legend, showlegend: !!named } };
}

async function savePicture(node) {
  const { title, subject, lines } = wordsAround(node);
  const picture = pictureOf(node, title, lines);
  const { width, height } = picture.layout;
  const href = await Plotly.toImage(picture, { width, height, scale: PICTURE.scale });
  const words = [subject, title, node.ariaLabel].map((part) => shortened(part, 50)).join(" ");
  const name = words.toLowerCase().match(/[\p{L}\p{N}]+/gu).join("-");
  Object.assign(el("a"), { href, download: `${name}.png` }).click();
}
