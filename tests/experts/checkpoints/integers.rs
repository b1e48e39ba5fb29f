//! Integer weights.

use super::*;

#[test]
fn integers_load_from_each_writer() {
    let int8 = Integers::new(Writer::Int8).symmetric().group(None);
    for (format, quantising, input, words) in [
        (
            Integers::new(Writer::Awq),
            Quantising::default(),
            Input::Bf16,
            "bf16 * u4",
        ),
        (
            Integers::new(Writer::Gptq).group(Some(32)).act_order(),
            Quantising::default(),
            Input::Bf16,
            "group_32",
        ),
        (
            Integers::new(Writer::Packed).symmetric(),
            Quantising::WherePossible,
            Input::Fp8Rows,
            "e4m3 * i4",
        ),
        (
            int8,
            Quantising::WherePossible,
            Input::Int8Rows,
            "precision: i8",
        ),
    ] {
        let layer = |expert, part| {
            let Operand { rows, k, seed, .. } = operand(None, expert, part);
            format.sized(rows, k).seeded(seed)
        };
        let mut tensors = numbered(|prefix, expert, part| layer(expert, part).tensors(prefix));
        tensors.retain(|(name, _)| !name.ends_with("bias"));
        let model = model(input, |expert, part| Linear {
            weights: layer(expert, part).values(),
            bias: None,
        });
        let model = if format.is_act_order {
            apart(model)
        } else {
            model
        };
        let config = format
            .config()
            .replace(r#""model_type": "llama""#, &QWEN[1..QWEN.len() - 1]);
        check_files(&config, &tensors, quantising, &model, words);
    }
}
