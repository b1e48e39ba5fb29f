//! The parameter space of a launch.

use super::fault::{Outcome, check_alignment, fault};
use crate::ptx::{Entry, PARAM_WINDOW};
use crate::{Param, TensorMap};

const TENSOR_MAP_BYTES: usize = 128;
const TENSOR_MAP_ALIGNMENT: usize = 64;

pub(super) struct Params<'a> {
    bytes: Vec<u8>,
    /// Tensor maps are opaque to a kernel, so they are found by their generic address.
    maps: Vec<(u64, &'a TensorMap)>,
}

impl<'a> Params<'a> {
    pub fn new(entry: &Entry, values: &'a [Param]) -> Result<Self, String> {
        let (wanted, given) = (entry.params.len(), values.len());
        if wanted != given {
            return Err(format!(
                "`{}` takes {wanted} parameters, and got {given}",
                entry.name
            ));
        }
        let mut params = Self {
            bytes: Vec::new(),
            maps: Vec::new(),
        };
        for (slot, value) in entry.params.iter().zip(values) {
            let name = &slot.name;
            params.bytes.resize(slot.offset, 0);
            match value {
                Param::U32(value) => params.bytes.extend(value.to_le_bytes()),
                Param::U64(value) => params.bytes.extend(value.to_le_bytes()),
                Param::F32(value) => params.bytes.extend(value.to_le_bytes()),
                Param::TensorMap(map) => {
                    map.validate()
                        .map_err(|rule| format!("the tensor map `{name}`: {rule}"))?;
                    params.maps.push((PARAM_WINDOW + slot.offset as u64, map));
                    params.bytes.extend([0; TENSOR_MAP_BYTES]);
                }
            }
            let (wanted, given) = (slot.bytes, params.bytes.len() - slot.offset);
            if wanted != given {
                return Err(format!(
                    "the parameter `{name}` has {wanted} bytes, and got {given}"
                ));
            }
        }
        Ok(params)
    }

    pub fn read(&self, offset: u64, len: usize) -> Outcome<&[u8]> {
        let rest = usize::try_from(offset)
            .ok()
            .and_then(|offset| self.bytes.get(offset..));
        rest.and_then(|rest| rest.get(..len)).ok_or_else(|| {
            let size = self.bytes.len();
            fault!(
                OutOfBounds,
                "{len} bytes at offset {offset} of parameters that have {size}"
            )
        })
    }

    pub fn tensor_map(&self, address: u64) -> Outcome<&'a TensorMap> {
        let Some(&(_, map)) = self.maps.iter().find(|(at, _)| *at == address) else {
            return Err(fault!(
                IllegalInstruction,
                "{address:#x} is not the generic address of a tensor map parameter"
            ));
        };
        check_alignment("tensor map's address", address, TENSOR_MAP_ALIGNMENT)?;
        Ok(map)
    }
}
