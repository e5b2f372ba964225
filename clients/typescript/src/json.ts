// JSON in which no value changes on its way, as a large integer, NaN or a Map otherwise would.
import { randomUUID } from "node:crypto";

import { PinfoldError } from "./errors.js";

/** A large integer passes through the built-in functions as a string that starts with this. */
const MARK = `${randomUUID()}:`;
const MAY_HAVE_LARGE_INTEGER = /[:,[]-?\d{16,}[,}\]]/;
const LONE_SURROGATE = /\p{Surrogate}/u;

export function parse(text: string): unknown {
  if (!MAY_HAVE_LARGE_INTEGER.test(text)) return JSON.parse(text);
  let inString = false;
  const marked = text.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') inString = !inString;
    const isLarge = !inString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isLarge ? `"${MARK}${token}"` : token;
  });
  return JSON.parse(marked, (_name, value: unknown) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

function exactly(_name: string, value: unknown): unknown {
  if (typeof value === "bigint") return `${MARK}${value}`;
  if (value instanceof Map || value instanceof Set) throw new TypeError(`it has no ${value.constructor.name}`);
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`it has no ${value}`);
  if (typeof value === "string" && LONE_SURROGATE.test(value)) throw new TypeError("a string has half a character");
  return value;
}

export function stringify(value: unknown): string {
  try {
    return JSON.stringify(value, exactly).replace(new RegExp(`"${MARK}(-?\\d+)"`, "g"), "$1");
  } catch (error) {
    throw new PinfoldError("INVALID_REQUEST", `cannot be sent as JSON: ${(error as Error).message}`);
  }
}
