//! Reading marked PTX, and refusing what does not fit it.

use gemm_runtime::inject::{InjectError, Mode, Template, ValueType};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::data::{self, program};
use crate::foreign::NVRTC;

fn site(operands: &[&str]) -> String {
    let lines: String = operands.iter().map(|it| format!("// {it}\n")).collect();
    format!("// PTX_INJECT_START f\n{lines}// PTX_INJECT_END\n")
}

fn filled(ptx: String, text: &str) -> Result<String, InjectError> {
    let mut filled = "stale".to_owned();
    let result = Template::parse(ptx)?.fill(&[program(text)], &mut filled);
    assert_eq!(filled.is_empty(), result.is_err());
    result.map(|()| filled)
}

#[test]
fn sites_are_listed_once_with_their_operands() {
    let template = Template::parse(NVRTC).unwrap();
    let sites: Vec<_> = template
        .sites()
        .iter()
        .map(|it| (it.name(), it.line()))
        .collect();
    assert_eq!(sites, [("step", 43), ("shift", 80)]);
    let step = template.site("step").unwrap();
    assert!(
        step.inputs()
            .map(|it| &it.name)
            .eq(["state", "count", "x", "id"])
    );
    assert!(
        step.outputs()
            .map(|it| &it.name)
            .eq(["state", "y", "count"])
    );
    let id = &step.operands()[4];
    assert_eq!((&*id.register, id.mode), ("%_x4", Mode::In));
    assert_eq!((&*id.register_type, &*id.data_type), ("b32", "U32"));
    assert_eq!(id.value_type(), Some(ValueType::U32));
}

#[test]
fn only_the_sites_change_however_the_text_was_saved() {
    let ptx = "\u{feff}.file 1 \"a//b/*\"\r\n/*\r\n// PTX_INJECT_START off\r\n*/\r\n\
               \t{ //PTX_INJECT_START  two words \r\n\r\n\t//\t%f1\tm\t.f32\tf32\ta[i + 1]\r\n\
               \t// PTX_INJECT_END two words\r\n\t} // é\r\n\0";
    let template = Template::parse(ptx).unwrap();
    let operand = &template.site("two words").unwrap().operands()[0];
    assert_eq!((&*operand.register, &*operand.name), ("%f1", "a[i + 1]"));
    assert_eq!(operand.value_type(), Some(ValueType::F32));

    let (mut stubs, mut filled) = (template.stubs(), String::new());
    stubs.set_ptx("two words", "trap; // last").unwrap();
    stubs.fill(&mut filled).unwrap();
    let expected = ".file 1 \"a//b/*\"\r\n/*\r\n// PTX_INJECT_START off\r\n*/\r\n\
                    \t{ {\ntrap; // last\n    }\r\n\t} // é\r\n";
    assert_eq!(filled, expected);
}

#[test]
fn malformed_markers_name_the_site_the_line_and_the_cause() {
    let (start, x) = ("// PTX_INJECT_START f\n", "_x0 i f32 F32 x");
    let cases = [
        (
            format!("\n{start}"),
            "site `f`, line 2: the text ends before its `PTX_INJECT_END`",
        ),
        (
            format!("{start}ret;"),
            "site `f`, line 2: the code `ret;` comes before the",
        ),
        (
            format!("{start}{}", site(&[])),
            "site `f`, line 2: sites do not nest",
        ),
        (
            "// PTX_INJECT_END".to_owned(),
            "line 1: `PTX_INJECT_END` has no `PTX_INJECT_START`",
        ),
        (
            "// PTX_INJECT_START ".to_owned(),
            "line 1: `PTX_INJECT_START` needs a name",
        ),
        (
            format!("{start}// PTX_INJECT_END }}"),
            "site `f`, line 2: `}` follows",
        ),
        (
            site(&[x, "_x1 o f32 y"]),
            "site `f`, line 3: `_x1 o f32 y` is not an operand",
        ),
        (
            site(&["_x0 in f32 F32 x"]),
            "site `f`, line 2: `x` has the mode `in`: use `i`",
        ),
        (
            site(&["_x0; i f32 F32 x"]),
            "site `f`, line 2: `_x0;` is not a register",
        ),
        (
            site(&["_x0 o f32 F32 y", "%_x0 m f32 F32 z"]),
            "site `f`, line 3: two outputs have the register `%_x0`",
        ),
        (
            site(&[x]) + &site(&["_x0 i u32 U32 x"]),
            "site `f`, line 4: it must match the site of this name on line 1, and its operand `x`",
        ),
        (
            site(&[x]) + &site(&[]),
            "site `f`, line 4: it must match the site of this name on line 1, and its count of \
             operands is 0, not 1",
        ),
    ];
    for (ptx, beginning) in cases {
        let message = Template::parse(ptx).unwrap_err().to_string();
        assert!(message.starts_with(beginning), "{message}");
    }
}

#[test]
fn a_program_must_fit_its_site() {
    let (y, half) = ("_x9 o f32 F32 y", "_x0 i b16 F16 h");
    let cases = [
        (site(&[y]), "x0", "`x0`, and there are no inputs"),
        (
            site(&[y, half]),
            "x1",
            "`x1`, and the last input is number 0",
        ),
        (
            site(&[y, half]),
            "x0",
            "which must be f32, and `h` is `b16 F16`",
        ),
        (
            site(&["_x0 i u32 U32 n"]),
            "x0",
            "which must be f32, and `n` is `u32 U32`",
        ),
        (
            site(&["_x0 i f32 F32 x"]),
            "u0",
            "which must be u32, and `x` is `f32 F32`",
        ),
        (
            site(&["_x0 i u32 F32 x"]),
            "x0",
            "which must be f32, and `x` is `u32 F32`",
        ),
        (
            site(&["_x0 o f64 F64 y"]),
            "1",
            "the output `y` is `f64 F64`, and a stack program",
        ),
    ];
    for (ptx, text, part) in cases {
        let message = filled(ptx, text).unwrap_err().to_string();
        assert!(message.starts_with("site `f`, line 1: "), "{message}");
        assert!(message.contains(part), "{message}");
    }
    assert!(filled(site(&[y, half]), "1").is_ok());
}

#[test]
fn every_site_needs_a_stub_and_every_stub_a_site() {
    let template = Template::parse(NVRTC).unwrap();
    let (mut stubs, mut ptx, one) = (template.stubs(), String::new(), program("1"));
    let message = |result: Result<(), InjectError>| result.unwrap_err().to_string();
    assert_eq!(
        message(stubs.set("setp", &one)),
        "no site is named `setp`: did you mean `step`?"
    );
    assert_eq!(
        message(stubs.set_ptx("main", "")),
        "no site is named `main`"
    );
    stubs.set("step", &one).unwrap();
    assert_eq!(
        message(stubs.fill(&mut ptx)),
        "site `shift`, line 80: it has no stub"
    );
    assert_eq!(ptx, "");

    // A refused program does not leave the last one in its place.
    stubs.set_ptx("shift", "").unwrap();
    stubs.set("step", &program("x9")).unwrap_err();
    assert_eq!(
        message(stubs.fill(&mut ptx)),
        "site `step`, line 43: it has no stub"
    );
    assert_eq!(
        message(template.fill(&[one], &mut ptx)),
        "there must be a program for each site: got 1, and need 2"
    );
}

#[test]
fn dead_values_emit_nothing() {
    let ptx = || site(&["_x0 i f32 F32 x", "_x1 i u32 U32 n", "_x2 o f32 F32 y"]);
    let wasteful = "u1 from_u32 sin x0 exp x0 neg x0 dup rem drop return sqrt";
    assert_eq!(filled(ptx(), wasteful), filled(ptx(), "x0 neg"));
}

#[test]
fn mangled_text_is_a_template_or_a_short_error() {
    let (mut random, mut outcomes) = (data::random(4), [0; 2]);
    let long = "w".repeat(5000);
    let pieces = [
        "",
        "\n",
        "\r",
        " ",
        "//",
        "/*",
        "*/",
        "\"",
        "é",
        "\u{a0}",
        "\0",
        "\u{feff}",
        "%",
        "m",
        "// PTX_INJECT_START step\n",
        "// PTX_INJECT_END\n",
        "// _s i f32 F32 s\n",
        &long,
    ];
    let (any, mut ptx) = (program("x0 u1 from_u32 add"), String::new());
    for _ in 0..2000 {
        let mut text = NVRTC.to_owned();
        for _ in 0..random.random_range(1..4) {
            let start = text.floor_char_boundary(random.random_range(0..=text.len()));
            let end = text.floor_char_boundary(start + (1 << random.random_range(0..9)) / 2);
            text.replace_range(start..end, pieces.choose(&mut random).unwrap());
        }
        let result = Template::parse(text).and_then(|template| {
            let mut stubs = template.stubs();
            stubs.set("step", &any)?;
            stubs.set_ptx("shift", "")?;
            stubs.fill(&mut ptx)
        });
        outcomes[usize::from(result.is_ok())] += 1;
        match result {
            Ok(()) => assert!(Template::parse(ptx.clone()).unwrap().sites().is_empty()),
            Err(error) => assert!(error.to_string().len() < 400, "{error}"),
        }
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}
