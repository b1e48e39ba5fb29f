//! What a program means on the host, its text, and the generator.

use std::collections::HashSet;

use gemm_dsl::expr::Operation;
use gemm_runtime::inject::ValueType::{F32, U32};
use gemm_runtime::inject::{Generator, Instruction, Number, Program};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::data::{self, program};
use crate::oracle;

#[test]
fn the_rules_of_the_stack() {
    let cases = [
        ("x0 x1 sub", 8.0),
        ("x0 x1 div", 5.0),
        ("1 x0 x1 fma", 21.0),
        ("4 3 x1 clamp", 4.0),
        ("x0 x1 swap sub", -8.0),
        ("x1 dup mul", 100.0),
        ("x0 x1 drop", 2.0),
        ("", 0.0),
        ("add swap dup drop neg", 0.0),
        ("x1 add swap from_u32", 10.0),
        ("x0 x1 fma sub", 8.0),
        ("x0 return x1 add", 2.0),
        ("x0 x1 add limit=2", 10.0),
        ("add add x0 limit=2", 0.0),
        ("x0 7u add", 2.0),
        ("16777217u from_u32", 16_777_216.0),
        ("1u 2u swap.u32 from_u32", 1.0),
        ("5 6 x1 x0 lt select", 6.0),
        ("5 6 x1 x0 lt not select", 5.0),
        ("5 6 select", 6.0),
        ("5 x1 x0 lt select 6 select", 6.0),
    ];
    for (text, expected) in cases {
        assert_eq!(program(text).evaluate(&[2.0, 10.0]), Ok(expected), "{text}");
    }
}

#[test]
fn outputs_are_popped_in_order_and_then_are_zero() {
    let outputs = program("1 3u 2").evaluate_site(&[], &[F32, U32, F32, U32, F32]);
    let [two, one, zero] = [2.0, 1.0, 0.0].map(Number::F32);
    let expected = [two, Number::U32(3), one, Number::U32(0), zero];
    assert_eq!(outputs.unwrap(), expected);
}

#[test]
fn the_host_agrees_with_the_interpreter() {
    let (mut random, outputs) = (data::random(1), [F32, U32, F32]);
    for program in data::programs(1, &[F32, U32, F32], 2, 4000) {
        let [x, y] = [(); 2].map(|()| Number::F32(data::float(&mut random)));
        let inputs = [x, Number::U32(data::integer(&mut random)), y];
        let got = program.evaluate_site(&inputs, &outputs).unwrap();
        let expected = oracle::run(&program, &inputs, &outputs);
        let agree = (0..outputs.len()).all(|at| oracle::same(got[at], expected[at]));
        assert!(agree, "{program} of {inputs:?}: {got:?}, not {expected:?}");
    }
}

#[test]
fn an_input_that_is_missing_or_mistyped_is_refused_only_if_it_is_reached() {
    let error = |text| program(text).evaluate(&[1.0, 2.0]).unwrap_err().to_string();
    assert_eq!(
        error("x2 drop"),
        "the program reads `x2`, and the last input is number 1"
    );
    assert_eq!(
        error("u1"),
        "the program reads `u1`, which must be u32, and input 1 is f32"
    );
    assert_eq!(program("3 return x9").evaluate(&[]), Ok(3.0));
    assert_eq!(program("3 x9 limit=1").evaluate(&[]), Ok(3.0));
}

#[test]
fn the_longest_program_works_and_a_longer_one_is_refused() {
    let longest = format!("x0 {} neg limit=4096", "x0 add ".repeat(2047));
    assert_eq!(program(&longest).evaluate(&[1.0]), Ok(-2048.0));
    let refusals = [
        format!("{longest} neg").parse::<Program>().unwrap_err(),
        Program::new([Instruction::Add; 4097]).unwrap_err(),
        Generator::new(0, &[]).instructions(4097).unwrap_err(),
    ];
    for refusal in refusals {
        let message = "a stack program of 4,097 instructions is over the limit of 4,096";
        assert_eq!(refusal.to_string(), message);
    }
}

#[test]
fn text_keeps_every_bit_of_a_program() {
    let all_operations = Program::new(Instruction::OPERATIONS).unwrap();
    let programs = data::programs(2, &[F32, U32], 1, 200);
    for original in programs.into_iter().chain([all_operations]) {
        let copy = program(&original.to_string());
        assert_eq!(copy.limit(), original.limit());
        assert_eq!(copy.instructions().len(), original.instructions().len());
        for pair in copy.instructions().iter().zip(original.instructions()) {
            match pair {
                (&Instruction::Constant(a), &Instruction::Constant(b)) => {
                    assert!(oracle::same(Number::F32(a), Number::F32(b)), "{a} for {b}");
                }
                (a, b) => assert_eq!(a, b),
            }
        }
    }
}

#[test]
fn text_takes_what_people_type() {
    let text =
        "\u{feff}X0, 1_000 + # one\r\n\t-.5f32 * // two\r0xFFu32 Cast dup.f32 -inf LIMIT=9\r\n";
    assert_eq!(
        program(text).to_string(),
        "x0 1000.0 add -0.5 mul 255u from_u32 dup -inf limit=9"
    );
}

#[test]
fn the_manual_has_every_operation() {
    let manual = include_str!("../../docs/injection.md");
    let rows = manual.lines().filter_map(|row| row.strip_prefix("| `"));
    let words: HashSet<_> = rows
        .flat_map(|row| row.split('`').next().unwrap().split(' '))
        .collect();
    for name in Operation::ALL.iter().map(|it| it.name()) {
        assert!(
            words.contains(name),
            "docs/injection.md needs `{name}` in its table of instructions"
        );
    }
}

#[test]
fn a_wrong_word_is_named() {
    let cases = [
        (
            "x0 sqtr",
            "word 2 of the program, `sqtr`, is no instruction: did you mean `sqrt`?",
        ),
        ("x0 sqr", "is no instruction: inputs are"),
        ("x0 x0 xor", "is no instruction: inputs are"),
        ("u0 from_i32", "is no instruction: inputs are"),
        ("acc", "inputs are `x0`, `x1` and so on"),
        ("x99999999999", "is no instruction"),
        ("1e39", "`1e39`, is too large for an f32"),
        ("-1u", "is not a whole number from 0 to"),
        ("4294967296u", "is not a whole number from 0 to"),
        ("limit 5", "needs a whole number, as in `limit=100`"),
        ("limit=1 limit=2", "`limit=2`, is its second limit"),
    ];
    for (text, part) in cases {
        let message = text.parse::<Program>().unwrap_err().to_string();
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn mangled_text_is_a_program_or_a_short_error() {
    let (mut random, mut accepted) = (data::random(3), 0);
    let letters: Vec<_> = "xu019.-+e=#/,_ \n\0é∞".chars().collect();
    for original in data::programs(3, &[F32, U32], 1, 1000) {
        let mut text = original.to_string() + " ";
        let at = random.random_range(0..text.len());
        let letter = letters.choose(&mut random).unwrap();
        text.replace_range(at..=at, &letter.to_string().repeat(1 + at % 3 / 2 * 500));
        match text.parse::<Program>() {
            Ok(_) => accepted += 1,
            Err(error) => assert!(error.to_string().chars().count() < 250, "{error}"),
        }
    }
    assert!((100..900).contains(&accepted), "{accepted}");
}

#[test]
fn the_generator_repeats_and_keeps_to_its_settings() {
    let generator = |seed| Generator::new(seed, &[F32, U32]).limit(5);
    for (length, outputs) in [(0, 1), (1, 0), (3, 8), (33, 4), (4096, 1)] {
        let sized = |seed| generator(seed).instructions(length).unwrap();
        let first = sized(1).outputs(outputs).next().unwrap();
        assert_eq!(first.instructions().len(), length);
        assert_eq!(first.limit(), Some(5));

        let mut again = sized(2).outputs(outputs);
        let mut reused = again.next().unwrap();
        assert!(length < 33 || reused != first);
        again.reseed(1);
        again.next_into(&mut reused);
        assert_eq!(reused, first);
    }
}

/// Programs that were mostly dead, or NaN, would test and measure little.
#[test]
fn generated_programs_do_real_work() {
    let (mut used, mut operations, mut varied) = (HashSet::new(), 0, 0);
    for program in Generator::new(0, &[F32, F32]).take(1000) {
        let expression = program.expression(&[F32]);
        used.extend(expression.operations());
        operations += expression.operations().len();
        let [a, b] = [[0.7, 1.9], [1.3, 0.4]].map(|inputs| program.evaluate(&inputs).unwrap());
        varied += usize::from(a.is_finite() && b.is_finite() && a != b);
    }
    assert!(operations > 11_000, "{operations}");
    assert!(varied > 700, "{varied}");
    // A cast of a constant is folded.
    assert_eq!(used.len(), Instruction::OPERATIONS.len() - 1, "{used:?}");
}
