//! A program as words.

use std::fmt;
use std::str::FromStr;

use super::{InjectError, Instruction, Program, Stack, check_length};
use crate::text::{excerpt, has_leading_zero, typo_of};

/// Other words for operations, which never print.
const ALIASES: [(&str, Instruction); 9] = [
    ("+", Instruction::Add),
    ("-", Instruction::Sub),
    ("*", Instruction::Mul),
    ("/", Instruction::Div),
    ("%", Instruction::Rem),
    ("cast", Instruction::FromU32),
    ("log", Instruction::Ln),
    ("recip", Instruction::Rcp),
    ("mul_add", Instruction::Fma),
];

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = |stack| match stack {
            Stack::F32 => "",
            Stack::U32 => ".u32",
            Stack::Bool => ".bool",
        };
        match *self {
            Self::Input(index) => write!(f, "x{index}"),
            Self::InputU32(index) => write!(f, "u{index}"),
            // This is the shortest text that parses to the same f32.
            Self::Constant(value) => write!(f, "{value:?}"),
            Self::ConstantU32(value) => write!(f, "{value}u"),
            Self::Dup(stack) => write!(f, "dup{}", suffix(stack)),
            Self::Swap(stack) => write!(f, "swap{}", suffix(stack)),
            Self::Drop(stack) => write!(f, "drop{}", suffix(stack)),
            _ => f.write_str(self.operation().map_or("return", |it| it.name())),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = self.limit.map(|limit| format!("limit={limit}"));
        let words = self.instructions.iter().map(Instruction::to_string);
        f.pad(&words.chain(limit).collect::<Vec<_>>().join(" "))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({self})")
    }
}

impl FromStr for Program {
    type Err = InjectError;

    fn from_str(text: &str) -> Result<Self, InjectError> {
        check_length(words(text).filter(|word| limit(word).is_none()).count())?;
        let named: Vec<_> = Instruction::shuffles()
            .chain(Instruction::OPERATIONS.iter().copied())
            .chain([Instruction::Return])
            .map(|instruction| (instruction.to_string(), instruction))
            .chain(ALIASES.map(|(word, instruction)| (word.to_owned(), instruction)))
            .collect();
        let mut program = Self::default();
        for (index, word) in words(text).enumerate() {
            let refuse = |problem: &str| {
                let (number, word) = (index + 1, excerpt(word));
                InjectError::program(format!("word {number} of the program, `{word}`, {problem}"))
            };
            match (limit(word), program.limit) {
                (None, _) => {
                    let instruction = instruction(&word.to_ascii_lowercase(), &named);
                    let instruction = instruction.map_err(|problem| refuse(&problem))?;
                    program.instructions.push(instruction);
                }
                (Some(_), Some(_)) => return Err(refuse("is its second limit")),
                (Some(count), None) => {
                    let malformed = |_| refuse("needs a whole number, as in `limit=100`");
                    program.limit = Some(count.parse().map_err(malformed)?);
                }
            }
        }
        Ok(program)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
    lines
        .filter_map(|line| line.split('#').next()?.split("//").next())
        .flat_map(str::split_whitespace)
        .flat_map(|run| {
            let run = run.trim_matches(',');
            let most = if could_be_one_number(run) {
                1
            } else {
                usize::MAX
            };
            run.splitn(most, ',')
        })
        .filter(|word| !word.is_empty())
}

/// Whether its commas could be a decimal one, as in `0,5`, or part thousands, as in `limit=1,500`.
fn could_be_one_number(run: &str) -> bool {
    let number = limit(run).unwrap_or(run).trim_start_matches(['+', '-']);
    let Some((first, rest)) = number.split_once(',') else {
        return false;
    };
    let digits = |part: &str| part.bytes().take_while(u8::is_ascii_digit).count();
    let is_whole = |part: &str| !part.is_empty() && digits(part) == part.len();
    let are_thousands = first.len() <= 3 && rest.split(',').all(|part| digits(part) == 3);
    is_whole(first) && (is_whole(rest) || are_thousands)
}

fn limit(word: &str) -> Option<&str> {
    let (key, count) = word.split_once('=').unwrap_or((word, ""));
    key.eq_ignore_ascii_case("limit").then_some(count)
}

fn instruction(word: &str, named: &[(String, Instruction)]) -> Result<Instruction, String> {
    if word.contains(',') {
        return Err("could be one number or more: write one as in `1500` or `0.5`, or put a space after the comma".to_owned());
    }
    if has_leading_zero(word) {
        return Err(
            "has a leading zero: write a number with no comma in it, as in `1024`".to_owned(),
        );
    }
    let bare = word.strip_suffix(".f32").unwrap_or(word);
    if let Some((_, instruction)) = named.iter().find(|(name, _)| name == bare) {
        return Ok(*instruction);
    }
    let index = |letter| word.strip_prefix(letter)?.parse().ok();
    let input = index('x').map(Instruction::Input);
    if let Some(input) = input.or(index('u').map(Instruction::InputU32)) {
        return Ok(input);
    }
    if let Some(constant) = constant(word) {
        return constant.map_err(str::to_owned);
    }
    Err(
        match typo_of(word, named.iter().map(|it| (&*it.0, &it.0))) {
            Some(near) => format!("is no instruction: did you mean `{near}`?"),
            _ => "is no instruction: inputs are `x0`, `x1` and so on, constants are like `1.5` or \
              `7u`, and operations like `add`"
                .to_owned(),
        },
    )
}

/// Nothing, if the word does not look like a constant.
fn constant(word: &str) -> Option<Result<Instruction, &'static str>> {
    let is_numeric = word.starts_with(|it: char| it.is_ascii_digit() || "+-.".contains(it));
    let word = word.replace('_', "");
    let integer = word.strip_suffix("u32").or(word.strip_suffix('u'));
    if let Some(digits) = integer.filter(|_| is_numeric) {
        let value = match digits.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16),
            None => digits.parse(),
        };
        let range = "is not a whole number from 0 to 4,294,967,295";
        return Some(value.map(Instruction::ConstantU32).or(Err(range)));
    }
    let digits = word.strip_suffix("f32").unwrap_or(&word);
    let value: f32 = digits.parse().ok()?;
    Some(match value.is_infinite() && !digits.contains("inf") {
        true => Err("is too large for an f32"),
        false => Ok(Instruction::Constant(value)),
    })
}
