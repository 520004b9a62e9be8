// Reads numbers as people type them: with a decimal point or a decimal comma, and with or without thousands apart.

const PLAIN = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const THOUSANDS = /^[1-9]\d{0,2}([,.\s])\d{3}(\1\d{3})*$/;

/** Lists the numbers that a text can stand for. "1,500" has two, unless the number `isWhole`. */
export function readingsOf(typed, isWhole = false) {
  const text = typed.trim();
  const withPoint = text.replace(",", ".");
  const asDecimal = PLAIN.test(withPoint) ? [Number(withPoint)] : [];
  const asThousands = THOUSANDS.test(text) ? [Number(text.replace(/\D/g, ""))] : [];
  if (isWhole) return asThousands.length ? asThousands : asDecimal.filter(Number.isSafeInteger);
  return (PLAIN.test(text) ? asDecimal : [...asDecimal, ...asThousands]).filter(Number.isFinite);
}

/**
 * Cuts a list into the texts of its numbers. Semicolons and spaces always part them, and so does a comma that cannot be
 * inside one: that of "1e-4,3e-4", or of "8,16" if the numbers are whole.
 */
export function listedNumbers(text, isWhole = false) {
  const hasInnerComma = (piece) => /,0\d/.test(piece) || (isWhole ? text.includes(";") : readingsOf(piece).length > 0);
  const pieces = text.split(/,?[\s;]+|,$/);
  return pieces.flatMap((piece) => (hasInnerComma(piece) ? [piece] : piece.split(","))).filter(Boolean);
}
