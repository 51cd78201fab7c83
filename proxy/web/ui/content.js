// Messages as data. A request that upstream refused is recorded too, so any field may have any type.

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"]; // no SVG: it is a document

export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));

export function blocksOf(content) {
  if (!Array.isArray(content)) return content ? [{ type: "text", text: asText(content) }] : [];
  return content.map((block) => (typeof block?.type === "string" ? block : { type: "text", text: asText(block) }));
}

export const isCall = (block) => block.type.endsWith("tool_use");
export const isResult = (block) => block.type.endsWith("tool_result");

/** A data: URL, for a raster image that the message itself holds. */
export function imageUrl({ type, source }) {
  const held = type === "image" && source?.type === "base64" && typeof source.data === "string";
  return held && IMAGE_TYPES.includes(source.media_type) ? `data:${source.media_type};base64,${source.data}` : null;
}

/** All that a block says, which is what is shown when it is unfolded and what is searched. */
export function textOf(block) {
  if (block.type === "text") return asText(block.text);
  if (block.type === "thinking") return asText(block.thinking);
  if (block.type === "redacted_thinking") return "";
  if (isCall(block)) return Object.entries(argumentsOf(block)).map(([name, value]) => `${name}: ${asText(value)}`).join("\n");
  if (isResult(block)) return blocksOf(block.content).map(textOf).filter(Boolean).join("\n");
  if (block.source?.type === "base64") return imageUrl(block) ? "" : `[${asText(block.source.media_type)}, not shown]`;
  if (block.source?.type === "text") return asText(block.source.data);
  const { type, ...fields } = block;
  return asText(fields);
}

export const argumentsOf = ({ input }) => (input && typeof input === "object" ? input : { input });
