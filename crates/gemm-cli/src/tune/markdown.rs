//! Tables, code and links that hold any text safely.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

/// A table with no rows is left out.
pub fn table<const N: usize>(
    f: &mut Formatter<'_>,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: String = rows
        .map(|row| format!("| {} |\n", row.map(|cell| plain(&cell)).join(" | ")))
        .collect();
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(
        f,
        "| {} |\n|{}\n{rows}",
        heading.join(" | "),
        "---|".repeat(N)
    )
}

/// Text on one line, which Markdown will not read as anything more.
pub fn plain(text: &str) -> String {
    let mut plain = String::new();
    for character in text.chars() {
        if "\\`*[]<>|&~$".contains(character) {
            plain.push('\\');
        }
        plain.push(if character.is_control() {
            ' '
        } else {
            character
        });
    }
    plain
}

/// The fence is longer than any run of backticks that it holds.
pub fn code(f: &mut Formatter<'_>, language: &str, text: impl Display) -> fmt::Result {
    let text = text.to_string();
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    writeln!(f, "{fence}{language}\n{text}\n{fence}\n")
}

/// The URL of a file that lies beside the report.
pub fn link(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let encode = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    name.iter().map(encode).collect()
}
