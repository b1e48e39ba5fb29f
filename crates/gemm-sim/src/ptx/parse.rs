//! The structure of a module: directives, entries, declarations and labels.

use std::collections::HashMap;

use super::floating::Halves;
use super::instruction::{Instruction, Mentions, Op, Operand, Special, Type};
use super::lex::Tokens;
use super::names::Names;
use super::statement::Statement;
use super::target::Target;
use super::{Bounds, Entry, ParamSlot, Parsed, decode, volume};

const MAX_PARAM_BYTES: u64 = 32_764;

pub(super) fn entries(source: &str) -> Parsed<Vec<Entry>> {
    let tokens = &mut Tokens::new(source)?;
    let mut symbols = HashMap::new();
    let mut entries: Vec<Entry> = Vec::new();
    tokens.expect(".version")?;
    tokens.word("a version")?;
    tokens.expect(".target")?;
    let word = tokens.take();
    let target = Target::named(word)
        .ok_or_else(|| tokens.expected("a target that the simulator models", word))?;
    loop {
        match tokens.take() {
            "" => return Ok(entries),
            ".visible" => {}
            ".address_size" => tokens.expect("64")?,
            ".extern" => {
                tokens.expect(".shared")?;
                alignment(tokens)?;
                declared_type(tokens)?;
                symbols.insert(
                    tokens.word("a name")?,
                    Operand::Special(Special::SharedBase),
                );
                ["[", "]", ";"]
                    .iter()
                    .try_for_each(|text| tokens.expect(text))?;
            }
            ".entry" => {
                let name = tokens.word("the entry's name")?;
                if entries.iter().any(|entry| entry.name == name) {
                    return Err(tokens.error(format!("a second entry is named `{name}`")));
                }
                entries.push(entry(tokens, name, target, symbols.clone())?);
            }
            other => return Err(tokens.error(format!("unknown directive `{other}`"))),
        }
    }
}

fn alignment(tokens: &mut Tokens) -> Parsed<Option<u64>> {
    if !tokens.eat(".align") {
        return Ok(None);
    }
    match tokens.number()? {
        bytes if bytes.is_power_of_two() => Ok(Some(bytes.into())),
        bytes => Err(tokens.error(format!("the alignment {bytes} is not a power of two"))),
    }
}

fn declared_type(tokens: &mut Tokens) -> Parsed<Type> {
    let word = tokens.take();
    let ty = word
        .strip_prefix('.')
        .and_then(|name| Type::named(name).or_else(|| Halves::named(name).map(Halves::register)));
    ty.ok_or_else(|| tokens.expected("a type that the simulator models", word))
}

/// An optional number between brackets.
fn count(tokens: &mut Tokens, open: &str, close: &str) -> Parsed<Option<u32>> {
    if !tokens.eat(open) {
        return Ok(None);
    }
    let count = tokens.number()?;
    tokens.expect(close)?;
    Ok(Some(count))
}

fn params<'a>(
    tokens: &mut Tokens<'a>,
    symbols: &mut HashMap<&'a str, Operand>,
) -> Parsed<Vec<ParamSlot>> {
    let (mut slots, mut end) = (Vec::new(), 0u64);
    tokens.expect("(")?;
    while !tokens.eat(")") {
        if !slots.is_empty() {
            tokens.expect(",")?;
        }
        tokens.expect(".param")?;
        let alignment = alignment(tokens)?;
        let element_bytes = declared_type(tokens)?.bytes() as u64;
        let name = tokens.word("the parameter's name")?;
        let bytes = element_bytes * u64::from(count(tokens, "[", "]")?.unwrap_or(1));
        let offset = end.next_multiple_of(alignment.unwrap_or(element_bytes));
        end = offset + bytes;
        if end > MAX_PARAM_BYTES {
            return Err(tokens.error(format!("the parameters pass {MAX_PARAM_BYTES} bytes")));
        }
        symbols.insert(name, Operand::Immediate(offset));
        slots.push(ParamSlot {
            name: name.into(),
            offset: offset as usize,
            bytes: bytes as usize,
        });
    }
    Ok(slots)
}

fn extent(tokens: &mut Tokens) -> Parsed<[u32; 3]> {
    let mut extent = [tokens.number()?, 1, 1];
    for size in &mut extent[1..] {
        if tokens.eat(",") {
            *size = tokens.number()?;
        }
    }
    Ok(extent)
}

fn bounds(tokens: &mut Tokens, target: Target) -> Parsed<Bounds> {
    let mut bounds = Bounds::default();
    loop {
        let directive = tokens.take();
        if [".reqnctapercluster", ".explicitcluster"].contains(&directive) {
            target
                .require_clusters(format_args!("`{directive}`"))
                .map_err(|message| tokens.error(message))?;
        }
        match directive {
            "{" => return Ok(bounds),
            ".maxntid" => bounds.max_threads = Some(volume(extent(tokens)?)),
            ".reqntid" => bounds.block = Some(extent(tokens)?),
            ".reqnctapercluster" => bounds.cluster = Some(extent(tokens)?),
            ".minnctapersm" => bounds.min_ctas_per_sm = Some(tokens.number()?),
            ".maxnreg" => bounds.max_registers = Some(tokens.number()?),
            ".explicitcluster" => {}
            other => return Err(tokens.expected("a launch bound or `{`", other)),
        }
    }
}

fn declare_registers<'a>(tokens: &mut Tokens<'a>, names: &mut Names<'a>) -> Parsed<()> {
    let ty = declared_type(tokens)?;
    loop {
        let name = tokens.word("a register's name")?;
        if !names.declare(name, count(tokens, "<", ">")?, ty) {
            return Err(tokens.error(format!("`{name}` is declared twice")));
        }
        if !tokens.eat(",") {
            return tokens.expect(";");
        }
    }
}

fn instruction<'a>(tokens: &mut Tokens<'a>, names: &mut Names<'a>) -> Parsed<Instruction> {
    let start = tokens.position();
    let mut statement = Statement::begin(tokens, names)?;
    let (guard, line) = (statement.guard, statement.line);
    let op = decode::op(&mut statement)?;
    let wgmma_registers = statement.finish()?;
    Ok(Instruction {
        op,
        guard,
        wgmma_registers,
        line,
        text: tokens.text_since(start).into(),
    })
}

/// What the brace that was just taken does.
fn brace(tokens: &Tokens, op: Op) -> Instruction {
    Instruction {
        op,
        guard: None,
        wgmma_registers: Mentions::default(),
        line: tokens.line(),
        text: tokens.text_since(tokens.position() - 1).into(),
    }
}

fn body<'a>(tokens: &mut Tokens<'a>, names: &mut Names<'a>) -> Parsed<Vec<Instruction>> {
    let mut instructions: Vec<Instruction> = Vec::new();
    let mut open_braces: Vec<usize> = Vec::new();
    loop {
        if tokens.eat("}") {
            let Some(open) = open_braces.pop() else {
                break;
            };
            instructions[open].op = Op::Forget(names.close_scope());
        } else if tokens.eat("{") {
            if !names.open_scope() {
                return Err(tokens.error("scopes nest too deeply"));
            }
            open_braces.push(instructions.len());
            instructions.push(brace(tokens, Op::Nothing));
        } else if tokens.eat(".reg") {
            declare_registers(tokens, names)?;
        } else if tokens.eat(".pragma") {
            tokens.take();
            tokens.expect(";")?;
        } else if tokens.peek_ahead(1) == ":" {
            let name = tokens.word("a label")?;
            tokens.take();
            if !names.place_label(name, tokens.line(), instructions.len()) {
                return Err(tokens.error(format!("the label `{name}` is defined twice")));
            }
        } else {
            instructions.push(instruction(tokens, names)?);
        }
    }
    instructions.push(brace(tokens, Op::Exit));
    Ok(instructions)
}

/// Narrows each instruction's lists from all the registers it names to those that `wgmma`s hold.
fn keep_wgmma_registers(instructions: &mut [Instruction], register_count: usize) {
    let mut is_accumulator = vec![false; register_count];
    let mut is_fragment = is_accumulator.clone();
    for instruction in &mut *instructions {
        if let Op::Wgmma(wgmma) = &instruction.op {
            for register in &wgmma.accumulators {
                is_accumulator[register.0] = true;
            }
            for register in wgmma.a.fragments() {
                is_fragment[register.0] = true;
            }
            instruction.wgmma_registers = Mentions::default();
        }
    }
    for instruction in instructions {
        let Mentions { used, written } = &mut instruction.wgmma_registers;
        used.retain(|register| is_accumulator[register.0]);
        written.retain(|register| is_fragment[register.0]);
    }
}

fn entry<'a>(
    tokens: &mut Tokens<'a>,
    name: &str,
    target: Target,
    mut symbols: HashMap<&'a str, Operand>,
) -> Parsed<Entry> {
    let params = params(tokens, &mut symbols)?;
    let bounds = bounds(tokens, target)?;
    let mut names = Names::new(symbols, target);
    let mut instructions = body(tokens, &mut names)?;
    keep_wgmma_registers(&mut instructions, names.register_count);
    Ok(Entry {
        name: name.into(),
        target,
        params,
        bounds,
        register_count: names.register_count,
        instructions,
        labels: names.label_targets()?,
    })
}
