// What a reader would trip over on the open page, as "kind: detail" lines.
() => {
  const SMALLEST = 11, SLACK = 0.5;
  // An axis that counts something has its unit for a name.
  const COUNT = /^(step|candidates|sampling steps|continuations a root)(, log scale)?$/;
  const faults = [], all = (root, selector) => [...root.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const outside = (a, b) =>
    Math.max(b.left - a.left, a.right - b.right, b.top - a.top, a.bottom - b.bottom) > SLACK;
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > SLACK &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > SLACK;

  all(document, "details").forEach(details => (details.open = true));
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) faults.push(`overflow: ${root.scrollWidth} px`);
  for (const image of document.images) if (!image.naturalWidth) faults.push(`image: ${image.alt}`);

  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const parent = node.parentElement;
    if (!node.data.trim() || !parent.getClientRects().length) continue;
    const matrix = parent.getScreenCTM?.(), scale = matrix ? Math.hypot(matrix.a, matrix.b) : 1;
    const size = parseFloat(getComputedStyle(parent).fontSize) * scale;
    if (size < SMALLEST - 0.01) faults.push(`small: ${size.toFixed(1)} px, ${node.data}`);
  }

  for (const svg of all(document, "svg")) {
    const texts = all(svg, "text").map(text => [text.textContent, box(text)]);
    // The ticks of a panel may spill into its next cell.
    const bounds = box(svg.closest(".panel") ?? svg);
    texts.forEach(([text, own], place) => {
      if (outside(own, bounds)) faults.push(`clipped: ${text}`);
      for (const [other, theirs] of texts.slice(0, place))
        if (overlap(own, theirs)) faults.push(`overlap: ${other} and ${text}`);
    });
  }
  for (const cell of all(document, ".panel :is(th, td)"))
    if (!cell.querySelector("svg") && cell.scrollWidth > cell.clientWidth + 1)
      faults.push(`clipped: ${cell.textContent}`);

  for (const plot of all(document, "svg.picture, .panel")) {
    const titles = all(plot, ".axis-title"), frames = all(plot, ".frame").map(box);
    // Plots side by side share their y axis.
    const axes = plot.matches(".panel") ? 1 : frames.length + new Set(frames.map(f => f.top)).size;
    if (titles.length < axes) faults.push(`untitled: ${plot.textContent.slice(0, 60)}`);
    for (const title of titles.map(own => own.textContent.trim()))
      if (!/\(.+\)/.test(title) && !COUNT.test(title)) faults.push(`unit: ${title}`);
  }
  return [...new Set(faults)];
}
