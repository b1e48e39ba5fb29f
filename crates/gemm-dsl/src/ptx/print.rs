//! Entry -> text.

use std::collections::HashMap;
use std::fmt::{self, Write};

use super::ir::{
    Entry, Instruction, Label, Name, Operand, ParamKind, RegId, Special, Statement, Type,
};
use super::op::Op;
use crate::target::Isa;

pub(super) const TEMPORARIES: [(Type, &str); 6] = [
    (Type::Pred, "p"),
    (Type::U16, "h"),
    (Type::U32, "r"),
    (Type::U64, "rd"),
    (Type::F32, "f"),
    (Type::F64, "fd"),
];

impl Entry {
    /// The lowest ISA version that has everything in use: a newer one would shut out older drivers.
    pub(super) fn isa(&self) -> Isa {
        let mut isa = self.arch.isa();
        for (_, Instruction { op, .. }) in self.instructions() {
            if let Some(feature) = op.feature() {
                isa = isa.max(self.arch.isa_with(feature));
            }
            if let Some(since) = op.since() {
                isa = isa.max(since);
            }
        }
        isa
    }

    /// One instruction as it prints, for error messages.
    pub(super) fn show(&self, instruction: &Instruction) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = Printer::new(self).instruction(&mut text, instruction);
        text
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let printer = Printer::new(self);
        for line in self.summary.lines() {
            writeln!(f, "// {line}")?;
        }
        let Isa(major, minor) = self.isa();
        writeln!(f, ".version {major}.{minor}")?;
        writeln!(f, ".target {}\n.address_size 64\n", self.arch)?;
        writeln!(f, ".extern .shared .align 1024 .b8 smem[];\n")?;
        write!(f, ".visible .entry {}(", self.name)?;
        for (index, (name, kind)) in self.params.iter().enumerate() {
            f.write_str(if index == 0 { "\n" } else { ",\n" })?;
            match kind {
                ParamKind::U32 => write!(f, "    .param .u32 {name}")?,
                ParamKind::U64 => write!(f, "    .param .u64 {name}")?,
                ParamKind::TensorMap => write!(f, "    .param .align 64 .b8 {name}[128]")?,
            }
        }
        // ptxas ignores `setmaxnreg` unless both of these bound the registers at entry.
        writeln!(f, "\n)\n.maxntid {}, 1, 1", self.threads)?;
        writeln!(f, ".minnctapersm {}", self.ctas_per_sm)?;
        writeln!(f, "{{\n{}", printer.declarations.trim_end())?;
        for statement in &self.body {
            printer.statement(f, statement)?;
        }
        f.write_str("}\n")
    }
}

struct Printer<'a> {
    entry: &'a Entry,
    registers: Vec<String>,
    labels: Vec<String>,
    declarations: String,
}

/// Numbers the second and later uses of a name.
#[derive(Default)]
struct Uses(HashMap<&'static str, usize>);

impl Uses {
    fn unique(&mut self, name: &'static str) -> String {
        let uses = self.0.entry(name).or_default();
        *uses += 1;
        match *uses {
            1 => name.to_owned(),
            uses => format!("{name}_{uses}"),
        }
    }
}

impl<'a> Printer<'a> {
    fn new(entry: &'a Entry) -> Self {
        let mut uses = Uses::default();
        let mut temporaries = [0; TEMPORARIES.len()];
        let mut named = String::new();
        let mut stem = String::new();
        let holds_integers = entry
            .instructions()
            .any(|it| it.1.op.accumulates_integers());
        let mut registers = Vec::with_capacity(entry.registers.len());
        for register in &entry.registers {
            let ty = register.ty;
            registers.push(match register.name {
                Name::Temporary => {
                    let kind = register.ty as usize;
                    temporaries[kind] += 1;
                    format!("%{}{}", TEMPORARIES[kind].1, temporaries[kind] - 1)
                }
                Name::Single(name) => {
                    let name = format!("%{}", uses.unique(name));
                    named += &format!("    .reg .{ty:b} {name};\n");
                    name
                }
                Name::Site(index) => {
                    named += &format!("    .reg .{ty:b} %_x{index};\n");
                    format!("%_x{index}")
                }
                Name::Element { array, index, len } => {
                    if index == 0 {
                        stem = uses.unique(array);
                        if stem != array {
                            stem.push('_');
                        }
                        let ty = if holds_integers { Type::U32 } else { ty };
                        named += &format!("    .reg .{ty:b} %{stem}<{len}>;\n");
                    }
                    format!("%{stem}{index}")
                }
            });
        }
        let ranges = TEMPORARIES.iter().zip(temporaries).filter(|(_, n)| *n > 0);
        let declare = |((ty, prefix), n): (&(Type, &str), usize)| {
            format!("    .reg .{ty:b} %{prefix}<{n}>;\n")
        };
        let mut uses = Uses::default();
        let label = |name: &&'static str| format!("${}", uses.unique(name));
        Self {
            entry,
            registers,
            labels: entry.labels.iter().map(label).collect(),
            declarations: ranges.map(declare).collect::<String>() + &named,
        }
    }
}

impl Names for Printer<'_> {
    fn register(&self, out: &mut impl Write, id: RegId) -> fmt::Result {
        out.write_str(&self.registers[id.0])
    }

    fn label(&self, out: &mut impl Write, label: Label) -> fmt::Result {
        out.write_str(&self.labels[label.0])
    }

    fn param(&self, index: usize) -> &str {
        self.entry.params.get(index).map_or("?", |param| &param.0)
    }
}

/// Prints instructions, given the names of what they refer to.
pub(super) trait Names {
    fn register(&self, out: &mut impl Write, id: RegId) -> fmt::Result;
    fn label(&self, out: &mut impl Write, label: Label) -> fmt::Result;
    fn param(&self, index: usize) -> &str;

    fn statement(&self, out: &mut impl Write, statement: &Statement) -> fmt::Result {
        match statement {
            Statement::Comment(text) => writeln!(out, "\n    // {text}"),
            Statement::Marker(text) => writeln!(out, "    // {text}"),
            Statement::Label(label) => {
                self.label(out, *label)?;
                out.write_str(":\n")
            }
            Statement::Instruction(instruction) => {
                out.write_str("    ")?;
                self.instruction(out, instruction)?;
                out.write_str(";\n")
            }
        }
    }

    fn instruction(&self, out: &mut impl Write, instruction: &Instruction) -> fmt::Result {
        if let Some(guard) = instruction.guard {
            out.write_str(if guard.sense { "@" } else { "@!" })?;
            self.register(out, guard.predicate)?;
            out.write_str(" ")?;
        }
        write!(out, "{}", instruction.op)?;
        let mut separator = if instruction.op == Op::Elect {
            " _|"
        } else {
            " "
        };
        for operand in &instruction.operands {
            out.write_str(separator)?;
            self.operand(out, operand)?;
            separator = ", ";
        }
        Ok(())
    }

    fn operand(&self, out: &mut impl Write, operand: &Operand) -> fmt::Result {
        match operand {
            Operand::Reg(id) => self.register(out, *id),
            Operand::Integer(value @ ..0x100_0000) => write!(out, "{value}"),
            Operand::Integer(value) => write!(out, "{value:#x}"),
            Operand::Float(value) => write!(out, "0f{:08X}", value.to_bits()),
            Operand::Double(value) => write!(out, "0d{:016X}", value.to_bits()),
            Operand::Special(special) => out.write_str(match special {
                Special::Thread => "%tid.x",
                Special::Cta => "%ctaid.x",
                Special::CtaCount => "%nctaid.x",
                Special::RankInCluster => "%cluster_ctarank",
            }),
            Operand::SharedBase => out.write_str("smem"),
            Operand::ParamAddress(index) => out.write_str(self.param(*index)),
            Operand::Param(index) => write!(out, "[{}]", self.param(*index)),
            Operand::Address(id, offset) => {
                out.write_str("[")?;
                self.register(out, *id)?;
                match offset {
                    0 => out.write_str("]"),
                    _ => write!(out, "+{offset}]"),
                }
            }
            Operand::Vector(ids) => self.vector(out, ids),
            Operand::Tensor(map, corner) => {
                out.write_str("[")?;
                self.register(out, *map)?;
                out.write_str(", ")?;
                self.vector(out, corner)?;
                out.write_str("]")
            }
            Operand::Label(label) => self.label(out, *label),
            Operand::Sink => out.write_str("_"),
        }
    }

    fn vector(&self, out: &mut impl Write, ids: &[RegId]) -> fmt::Result {
        let mut separator = "{";
        for id in ids {
            out.write_str(separator)?;
            self.register(out, *id)?;
            separator = ", ";
        }
        out.write_str("}")
    }
}
