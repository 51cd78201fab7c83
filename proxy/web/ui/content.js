// Messages and turns as data. A request that upstream refused is recorded too, so a message's fields may have any type.

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"]; // no SVG: it is a document
const TERMINAL_CODES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\([0-9A-Z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))|[\x00-\x08\x0b-\x1f\x7f-\x9f]/g;
const LONG_PATH = /(?<!\S)(?:\/[^\s/]+){2,}((?:\/[^\s/]+){3})/g;
const ARGUMENT_CHARS = 640;

export const REF = /\b((?:p\d+:)?m\d+(?:\.\d+)?)\b/g; // "p1:" leads to an earlier part of the session

/** A ref's part, message and block, as numbers, and the ref as it is written within that part. Null if it is not a ref. */
export function parseRef(ref) {
  const [, part, inPart, at, block] = /^(?:p(\d+):)?(m(\d+)(?:\.(\d+))?)$/.exec(ref) ?? [];
  return at ? { part: part && Number(part), inPart, at: Number(at), block: block && Number(block) } : null;
}

/** The place in this branch of the message that a ref names. */
export function placeOf(ref) {
  const parsed = parseRef(ref);
  return parsed?.part === undefined ? parsed?.at : undefined;
}

/** Text as it is shown and searched: with no terminal codes, and with each accent joined to its letter. */
export const readable = (text) => text.replace(/\r\n?/g, "\n").replace(TERMINAL_CODES, "").normalize();

export const asText = (value) => readable(typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));

export function blocksOf(content) {
  if (!Array.isArray(content)) return content ? [{ type: "text", text: asText(content) }] : [];
  return content.map((block) => (typeof block?.type === "string" ? block : { type: "text", text: asText(block) }));
}

export const proseOf = (content) => blocksOf(content).map(textOf).join("\n\n");

const isCall = (block) => block.type.endsWith("tool_use");
const isResult = (block) => block.type.endsWith("tool_result");
const argumentsOf = ({ input }) => (input && typeof input === "object" ? input : { input });

/**
 * A message as the parts that are shown: words, a picture, or a fold with a `name`. A block is one part, unless the
 * proxy's `speech` divides it among speakers. `about` may add to a block's parts.
 */
export function partsOf({ content, speech }, about = () => ({})) {
  return blocksOf(content).flatMap((block, index) =>
    (speech?.[index]?.map(spokenPart) ?? [blockPart(block)]).map((part) => ({ ...part, block: index, ...about(block, index) })));
}

function spokenPart({ speaker, label, text }) {
  return speaker === "person" ? { kind: "words", text: readable(text) } : { kind: speaker, name: label ?? speaker, text: readable(text) };
}

function blockPart(block) {
  const text = textOf(block);
  if (block.type === "text") return { kind: "words", text };
  if (imageUrl(block)) return { kind: "picture", text, images: [imageUrl(block)] };
  if (isCall(block)) return { kind: "call", name: asText(block.name), gist: keyArgument(block) ?? text, text };
  if (!isResult(block)) return { kind: "other", name: block.type.replaceAll("_", " "), text };
  const images = blocksOf(block.content).map(imageUrl).filter(Boolean);
  return { kind: "result", name: block.is_error ? "error" : "result", failed: Boolean(block.is_error), text, images };
}

/** The first text among its arguments. It is the end of a path that tells one from another. */
function keyArgument(call) {
  const text = Object.values(argumentsOf(call)).find((value) => typeof value === "string");
  return text && readable(text.slice(0, ARGUMENT_CHARS)).replace(LONG_PATH, "…$1");
}

/** A data: URL, for a raster image that the message itself holds. */
function imageUrl({ type, source }) {
  const held = type === "image" && source?.type === "base64" && typeof source.data === "string";
  return held && IMAGE_TYPES.includes(source.media_type) ? `data:${source.media_type};base64,${source.data}` : null;
}

/** All that a block says. */
export function textOf(block) {
  if (block.type === "text") return asText(block.text);
  if (block.type === "thinking") return asText(block.thinking);
  if (block.type === "redacted_thinking") return "";
  if (isCall(block)) return Object.entries(argumentsOf(block)).map(([name, value]) => `${asText(name)}: ${asText(value)}`).join("\n");
  if (isResult(block)) return blocksOf(block.content).map(textOf).filter(Boolean).join("\n");
  if (block.source?.type === "base64") return imageUrl(block) ? "" : `[${asText(block.source.media_type)}, not shown]`;
  if (block.source?.type === "text") return asText(block.source.data);
  const { type, ...fields } = block;
  return asText(fields);
}

export const isShadow = (turn) => turn.shadow_tokens !== null;
export const viewTokens = (turn) => turn.shadow_tokens ?? turn.view_tokens;

/** What the turn paid for one token of plain input, or null where that is not known. */
export const tokenPrice = ({ savings }) => (savings.direct_cost_usd && savings.direct_cost ? savings.direct_cost_usd / savings.direct_cost : null);
