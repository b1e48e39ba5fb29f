//! Wording that messages share.

use std::fmt::Display;

/// `393216` as `393,216`.
pub fn thousands(number: impl Into<u128>) -> String {
    let digits = number.into().to_string();
    let mut text = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// "`a`, `b` or `c`".
pub fn choices(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| format!("`{item}`")).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// A user's text as it may stand in a one-line message: short, and with no control characters.
pub fn excerpt(text: &str) -> String {
    const LONGEST: usize = 48;
    let mut short: String = text.chars().take(LONGEST).map(printable).collect();
    if text.chars().nth(LONGEST).is_some() {
        short.push('…');
    }
    short
}

/// The value that `word` is a typo of, among the names of the language, if there is only one.
///
/// Names that look alike often mean something else: `c64`, `selu`, `e3m4`, `unswizzled`. So a typo
/// is two neighbours swapped, a doubled letter, or one wrong, missing or extra letter in a name that
/// has five or more. That letter is not the first, a suffix other than a plural's, or one before a
/// digit, as in `from_i32`. Nor is it a last letter that stands alone, as in `grouped_k`.
pub fn typo_of<'a, T: PartialEq>(
    word: &str,
    candidates: impl Iterator<Item = (&'a str, T)>,
) -> Option<T> {
    let fold = |text: &str| text.replace('_', "").to_lowercase();
    let word = fold(word);
    let near = candidates.filter(|(name, _)| match name.as_bytes() {
        [.., b'_', letter] if word.as_bytes().last() != Some(letter) => false,
        _ => is_typo(word.as_bytes(), fold(name).as_bytes()),
    });
    let mut values = near.map(|(_, value)| value);
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}

fn is_typo(word: &[u8], name: &[u8]) -> bool {
    let start = word.iter().zip(name).take_while(|(a, b)| a == b).count();
    let ends = word[start..].iter().rev().zip(name[start..].iter().rev());
    let end = ends.take_while(|(a, b)| a == b).count();
    let [typed, meant] = [word, name].map(|it| &it[start..it.len() - end]);
    match (typed, meant) {
        ([], []) => true,
        ([a, b], [c, d]) => (a, b) == (d, c),
        ([extra], []) if extra.is_ascii_alphabetic() && word[..start].ends_with(typed) => true,
        ([last], []) if end == 0 && *last != b's' => false,
        ([] | [_], [] | [_]) => {
            let letters = name.iter().filter(|it| it.is_ascii_alphabetic()).count();
            let next = name.get(name.len() - end);
            (start > 0 && letters >= 5)
                && typed.iter().chain(meant).all(u8::is_ascii_alphabetic)
                && !next.is_some_and(u8::is_ascii_digit)
        }
        _ => false,
    }
}

/// The value of the first candidate that is spelt most like `word`, among names that the user chose.
pub fn nearest<'a, T>(word: &str, candidates: impl Iterator<Item = (&'a str, T)>) -> Option<T> {
    let fold = |text| excerpt(text).to_lowercase();
    let word = fold(word);
    let rank = |(name, value)| (strsim::osa_distance(&word, &fold(name)), value);
    let (distance, near) = candidates.map(rank).min_by_key(|it| it.0)?;
    (distance <= word.len() / 3).then_some(near)
}

pub fn printable(character: char) -> char {
    if character.is_control() {
        ' '
    } else {
        character
    }
}

/// Whether a number starts as `024` does, which is what a comma leaves of `1,024`.
pub fn has_leading_zero(number: &str) -> bool {
    matches!(number.as_bytes(), [b'0', b'0'..=b'9', ..])
}

/// The first of a name's spellings, which have spaces between them.
pub fn canonical(spellings: &str) -> &str {
    spellings.split(' ').next().unwrap_or(spellings)
}
