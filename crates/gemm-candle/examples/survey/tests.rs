//! The survey's answers on the simulator.

use super::*;

fn answer(track: &Track, changes: Value) -> Value {
    let mut line = json!({
        "type": "f32", "spec": "precision: f32", "shape": "5x16x32",
        "layout": "row * col", "batch": "single", "epilogue": "none",
    });
    for (key, value) in changes.as_object().unwrap() {
        line[key] = value.clone();
    }
    track.answer(&line.to_string())
}

#[test]
fn each_way_to_call_agrees_with_candle_and_is_timed() -> Result<()> {
    let track = Track::new(Device::Cpu)?;
    for changes in [
        json!({}),
        json!({ "layout": "col * row", "batch": "strided", "batches": 3 }),
        json!({ "epilogue": "swiglu", "spec": "epilogue: |[gate, up]| silu(gate) * up" }),
        json!({ "type": "q8_0", "layout": "row * packed" }),
    ] {
        let answer = answer(&track, changes);
        let is_timed = |key: &str| answer[key].as_f64().is_some_and(|us| us > 0.0);
        assert!(is_timed("ours_us") && is_timed("peer_us"), "{answer}");
    }
    Ok(())
}

#[test]
fn a_wrong_result_is_an_error_and_a_product_that_candle_lacks_is_empty() -> Result<()> {
    let track = Track::new(Device::Cpu)?;
    let wrong = json!({ "epilogue": "swiglu", "spec": "epilogue: |[gate, up]| silu(up) * gate" });
    let error = answer(&track, wrong)["error"].to_string();
    assert!(error.contains("differs from candle's"), "{error}");
    assert_eq!(answer(&track, json!({ "type": "tf32" })), json!({}));
    assert_eq!(answer(&track, json!({ "batch": "grouped" })), json!({}));
    Ok(())
}
