//! Fields of a few bits, two at a time: one in the low half of a word, and one in the high half. The
//! fields of each half follow one another, from word to word.

use crate::codegen::formats::BOTH;
use crate::ptx::{Logic, Ptx, Reg};

const HALF: u32 = 16;

/// So many low bits of each half.
fn mask(bits: u32) -> u32 {
    ((1 << bits) - 1) * BOTH
}

/// The words that hold some pairs of fields, each with its bits and none above those.
pub fn concatenate(ptx: &Ptx, fields: impl IntoIterator<Item = (Reg<u32>, u32)>) -> Vec<Reg<u32>> {
    let (mut words, mut start) = (Vec::<Reg<u32>>::new(), 0);
    for (pair, bits) in fields {
        let (shift, room) = (start % HALF, HALF - start % HALF);
        start += bits;
        let Some(word) = words.last_mut().filter(|_| shift > 0) else {
            words.push(pair);
            continue;
        };
        *word = ptx.mad(ptx.and(pair, mask(room)), 1 << shift, *word);
        if bits > room {
            words.push(ptx.and(ptx.shr(pair, room), mask(bits - room)));
        }
    }
    words
}

/// The pair that starts at a bit of each half. The bits above its own may be anything.
pub fn extract(ptx: &Ptx, words: &[Reg<u32>], start: u32, bits: u32) -> Reg<u32> {
    let (index, shift, room) = ((start / HALF) as usize, start % HALF, HALF - start % HALF);
    if shift == 0 {
        return words[index];
    }
    let low = ptx.shr(words[index], shift);
    if bits <= room {
        return low;
    }
    let high = ptx.shl(words[index + 1], room);
    ptx.logic(Logic::Select, low, mask(room), high)
}

/// So many low bits of each half, under a constant.
pub fn masked(ptx: &Ptx, pair: Reg<u32>, bits: u32, above: u32) -> Reg<u32> {
    ptx.logic(Logic::AndXor, pair, mask(bits), ptx.copy(above * BOTH))
}

/// Each half of a word in both halves of one. ptxas needs no instruction for that, if they are floats.
pub fn repeated(ptx: &Ptx, pair: Reg<u32>) -> [Reg<u32>; 2] {
    ptx.halves(pair).map(|half| ptx.join_halves([half; 2]))
}
