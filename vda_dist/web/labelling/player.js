// Plays a stretch of a recording of any length. The server converts it in short pieces, as they are needed.
// The slider takes the place of the video's own controls, which would know only the current piece.
const PIECE_SECONDS = 12;
const SEEK_DELAY = 200;  // Milliseconds for which the slider must rest before another piece is asked for
const slider = element("slider");
const pieces = new Map();  // The requests for the pieces near the one that plays, by address
const extents = new Map();  // The requests for each recording's first and last moment, by path

const player = {
  stretch: null,  // The path, start and end of what is played, whether it repeats, and the number of its pieces
  marked: null,  // The start and the end of the part that stands out
  position: 0,  // Seconds from the start of the recording
  piece: null,  // The number of the piece that the video element holds
  isPaused: false,
  isSettled: false,  // Whether a picture of the stretch, or the reason that there is none, has been shown
  request: 0,  // It counts the changes of place, so that a late answer to an earlier one is dropped.
};

function remembered(requests, address, read) {
  if (!requests.has(address)) {
    requests.set(address, ask(address).then(read));
    requests.get(address).catch(() => requests.delete(address));
  }
  return requests.get(address);
}

// Returns the part of a recording from `margin` seconds before `span` to as long after it, or all of it for no span.
async function stretchOf(path, span, margin) {
  const extent = await remembered(extents, `recordings/extent?${new URLSearchParams({ path })}`, (response) => response.json());
  const start = span ? Math.max(span.start - margin, extent.start) : extent.start;
  const end = span ? Math.min(span.end + margin, extent.end) : extent.end;
  if (!(start < end)) throw new Error(`${path} lasts only from ${clock(extent.start)} to ${clock(extent.end)}.`);
  return { path, start, end, repeats: Boolean(span), count: Math.ceil((end - start) / PIECE_SECONDS) };
}

const pieceStart = ({ start, end, count }, number) => start + (end - start) * number / count;

function pieceOf(stretch, number) {
  const query = { path: stretch.path, start: pieceStart(stretch, number), end: pieceStart(stretch, number + 1), codec: CODEC };
  const request = remembered(pieces, `recordings/video?${new URLSearchParams(query)}`, (response) => response.blob());
  if (pieces.size > 6) pieces.delete(pieces.keys().next().value);
  return request;
}

// Returns a stretch whose first piece is ready. If the footage round `span` is damaged, it is the span alone.
async function prepared(path, span, margin) {
  const stretch = await stretchOf(path, span, margin);
  if (!span) return stretch;
  return pieceOf(stretch, 0).then(() => stretch, () => stretchOf(path, span, 0));
}

function closePlayer() {
  Object.assign(player, { stretch: null, marked: null, isSettled: false, request: player.request + 1 });
  unload();
  showPosition();
}

function unload() {
  player.piece = null;
  URL.revokeObjectURL(video.src);
  video.removeAttribute("src");  // The last picture must not stay on show under another's name or time.
  video.load();
  showNotice("Loading…");
}

async function openPlayer(path, span, margin, position = 0) {
  closePlayer();
  const request = player.request;
  try {
    const stretch = await prepared(path, span, margin);
    if (request !== player.request) return;
    Object.assign(player, { stretch, marked: span ?? player.marked });
    Object.assign(slider, { min: stretch.start, max: stretch.end });
    await seek(position, 0);
  } catch (error) {
    if (request === player.request) cannotPlay(error.message);
  }
}

async function seek(position, delay = SEEK_DELAY) {
  const stretch = player.stretch;
  if (!stretch) return;
  const request = ++player.request;
  player.position = Math.min(Math.max(position, stretch.start), stretch.end);
  showPosition();
  const share = (player.position - stretch.start) / (stretch.end - stretch.start);
  const number = Math.min(Math.floor(share * stretch.count + 1e-6), stretch.count - 1);
  if (number !== player.piece) {
    unload();
    await new Promise((resume) => setTimeout(resume, delay));
    if (request !== player.request) return;
    const piece = await pieceOf(stretch, number).catch((error) => error);
    if (request !== player.request) return;
    if (piece instanceof Error) return cannotPlay(piece.message);
    video.src = URL.createObjectURL(piece);
    player.piece = number;
    if (number + 1 < stretch.count) pieceOf(stretch, number + 1);
  }
  video.currentTime = player.position - pieceStart(stretch, number);
  setPaused(player.isPaused || (!stretch.repeats && player.position === stretch.end));
}

function setPaused(isPaused) {
  player.isPaused = isPaused;
  element("pause").lastChild.textContent = isPaused ? "Play" : "Pause";
  if (isPaused) video.pause();
  else if (player.piece !== null) video.play().catch(() => {});  // It is refused only if another piece has replaced this one.
}

function followVideo() {
  if (player.piece !== null && video.readyState >= video.HAVE_CURRENT_DATA && !video.paused && !video.seeking) {
    player.position = pieceStart(player.stretch, player.piece) + video.currentTime;
    showPosition();
  }
  requestAnimationFrame(followVideo);
}

function showPosition() {
  const { stretch, marked, position } = player;
  const isInside = Boolean(stretch && marked) && marked.start <= position && position <= marked.end;
  element("screen").classList.toggle("inside", isInside);
  element("marked").hidden = !stretch || !marked;
  slider.disabled = !stretch;
  element("time").textContent = stretch ? `${clock(position)} / ${clock(stretch.end)}` : "";
  if (!stretch) return;
  slider.value = position;
  slider.setAttribute("aria-valuetext", clock(position));
  if (!marked) return;
  const percent = (time) => Math.min(Math.max(100 * (time - stretch.start) / (stretch.end - stretch.start), 0), 100);
  element("marked").style.left = `${percent(marked.start)}%`;
  element("marked").style.width = `${percent(marked.end) - percent(marked.start)}%`;
}

function showNotice(text) {
  Object.assign(element("notice"), { hidden: !text, textContent: text });
}

function cannotPlay(reason) {
  player.isSettled = true;
  showNotice(reason);
}

video.onloadeddata = () => {
  player.isSettled = true;
  showNotice("");
};
video.onerror = () => cannotPlay("This browser cannot play the video.");
video.onended = () => {
  const { stretch, piece, isPaused } = player;
  if (piece === null || isPaused) return;
  if (piece + 1 < stretch.count) return seek(pieceStart(stretch, piece + 1), 0);
  seek(stretch.repeats ? stretch.start : stretch.end, 0);
};
slider.oninput = () => seek(Number(slider.value));
element("pause").onclick = () => {
  const hasEnded = player.isPaused && player.position >= player.stretch?.end;
  setPaused(!player.isPaused);
  if (hasEnded) seek(player.stretch.start, 0);
};
for (const button of document.querySelectorAll("[data-seconds]")) {
  button.onclick = () => seek(player.position + Number(button.dataset.seconds));
}
followVideo();
