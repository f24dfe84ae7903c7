//! Puts the user's words into error messages.

/// The closest of `known` to a misspelled `word`, as the end of an error message.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word: String = word.chars().take(64).collect();
    let scored = known.into_iter().map(|it| (strsim::damerau_levenshtein(&word, it), it));
    let close = scored.filter(|&(distance, it)| distance <= it.len().div_ceil(3));
    let best = close.min_by_key(|&(distance, _)| distance);
    best.map(|(_, it)| format!("; did you mean `{it}`?")).unwrap_or_default()
}

/// The user's text in a message: short, and with no control character.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    let start: String = text.chars().take(SHOWN).collect();
    format!("`{}{}`", start.escape_debug(), if start.len() < text.len() { "..." } else { "" })
}
