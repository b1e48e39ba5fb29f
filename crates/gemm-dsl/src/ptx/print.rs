//! Entry -> text.

use std::collections::HashMap;
use std::fmt::{self, Write};

use super::ir::{Entry, Instruction, Name, Operand, ParamKind, RegId, Special, Statement, Type};
use super::op::{Isa, Op};

const TEMPORARIES: [(Type, &str); 5] = [
    (Type::Pred, "p"),
    (Type::U16, "h"),
    (Type::U32, "r"),
    (Type::U64, "rd"),
    (Type::F32, "f"),
];

impl Entry {
    /// The lowest ISA version that has everything in use: a newer one would shut out older drivers.
    pub(super) fn isa(&self) -> Isa {
        let needs = self.instructions().map(|(_, it)| it.op.isa(self.arch));
        needs.fold(self.arch.isa(), Isa::max)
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
            match statement {
                Statement::Comment(text) => writeln!(f, "\n    // {text}")?,
                Statement::Marker(text) => writeln!(f, "    // {text}")?,
                Statement::Label(label) => writeln!(f, "{}:", printer.labels[label.0])?,
                Statement::Instruction(instruction) => {
                    f.write_str("    ")?;
                    printer.instruction(f, instruction)?;
                    f.write_str(";\n")?;
                }
            }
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
        let mut registers = Vec::with_capacity(entry.registers.len());
        for register in &entry.registers {
            let ty = register.ty.bits();
            registers.push(match register.name {
                Name::Temporary => {
                    let kind = register.ty as usize;
                    temporaries[kind] += 1;
                    format!("%{}{}", TEMPORARIES[kind].1, temporaries[kind] - 1)
                }
                Name::Single(name) => {
                    let name = format!("%{}", uses.unique(name));
                    named += &format!("    .reg .{ty} {name};\n");
                    name
                }
                Name::Site(index) => {
                    named += &format!("    .reg .{ty} %_x{index};\n");
                    format!("%_x{index}")
                }
                Name::Element { array, index, len } => {
                    if index == 0 {
                        stem = uses.unique(array);
                        if stem != array {
                            stem.push('_');
                        }
                        named += &format!("    .reg .{ty} %{stem}<{len}>;\n");
                    }
                    format!("%{stem}{index}")
                }
            });
        }
        let ranges = TEMPORARIES.iter().zip(temporaries).filter(|(_, n)| *n > 0);
        let declare = |((ty, prefix), n): (&(Type, &str), usize)| {
            format!("    .reg .{} %{prefix}<{n}>;\n", ty.bits())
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

    fn instruction(&self, out: &mut impl Write, instruction: &Instruction) -> fmt::Result {
        if let Some(guard) = instruction.guard {
            let not = if guard.sense { "" } else { "!" };
            write!(out, "@{not}{} ", self.registers[guard.predicate.0])?;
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
        let param = |index: usize| self.entry.params.get(index).map_or("?", |param| &param.0);
        match operand {
            Operand::Reg(id) => out.write_str(&self.registers[id.0]),
            Operand::Integer(value @ ..0x100_0000) => write!(out, "{value}"),
            Operand::Integer(value) => write!(out, "{value:#x}"),
            Operand::Float(value) => write!(out, "0f{:08X}", value.to_bits()),
            Operand::Special(special) => out.write_str(match special {
                Special::Thread => "%tid.x",
                Special::Cta => "%ctaid.x",
                Special::CtaCount => "%nctaid.x",

                Special::RankInCluster => "%cluster_ctarank",
            }),
            Operand::SharedBase => out.write_str("smem"),
            Operand::ParamAddress(index) => out.write_str(param(*index)),
            Operand::Param(index) => write!(out, "[{}]", param(*index)),
            Operand::Address(id, 0) => write!(out, "[{}]", self.registers[id.0]),
            Operand::Address(id, offset) => write!(out, "[{}+{offset}]", self.registers[id.0]),
            Operand::Vector(ids) => self.vector(out, ids),
            Operand::Tensor(map, corner) => {
                write!(out, "[{}, ", self.registers[map.0])?;
                self.vector(out, corner)?;
                out.write_str("]")
            }
            Operand::Label(label) => out.write_str(&self.labels[label.0]),
            Operand::Sink => out.write_str("_"),
        }
    }

    fn vector(&self, out: &mut impl Write, ids: &[RegId]) -> fmt::Result {
        let mut separator = "{";
        for id in ids {
            out.write_str(separator)?;
            out.write_str(&self.registers[id.0])?;
            separator = ", ";
        }
        out.write_str("}")
    }
}
