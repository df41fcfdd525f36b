//! A plan's launches as modules that compile only if the launches' arguments fit their kernels.

use std::collections::BTreeSet;
use std::fmt::Write as _;

use super::command::Argument;
use super::record::{self, CudaType};
use super::{DType, Launch};
use crate::device::kernel::Module;

/// One module for each specialisation, in the order of first use.
pub(super) fn modules<'a>(launches: impl Iterator<Item = &'a Launch>) -> Vec<Module> {
    let mut groups: Vec<Vec<&Launch>> = Vec::new();
    for launch in launches {
        match groups.iter_mut().find(|group| group[0].specialisation == launch.specialisation) {
            Some(group) => group.push(launch),
            None => groups.push(vec![launch]),
        }
    }
    let module = |group: Vec<&Launch>| Module {
        specialisation: group[0].specialisation.clone(),
        records: record::header(group.iter().flat_map(|launch| &launch.records).copied()),
        // As a set, so that the kernel cache does not depend on the launches' order or number.
        checks: String::from_iter(BTreeSet::from_iter(group.iter().map(|launch| checks(launch)))),
    };
    groups.into_iter().map(module).collect()
}

/// The assertions for one launch, in the terms of `kernels/common/signature.cuh`.
fn checks(Launch { entry, arguments, .. }: &Launch) -> String {
    let (signature, count) = (format!("arenaphy::Signature<decltype({entry})>"), arguments.len());
    let mut text = format!(
        "static_assert({signature}::parameters == {count}, \
         \"{entry} must have {count} parameters, one for each argument of its launch\");\n"
    );
    for (place, argument) in arguments.iter().enumerate() {
        let (test, given, [before, after]) = match *argument {
            Argument::Pointer(claim, item) if claim.writes => ("Writes", item, ["", "*"]),
            Argument::Pointer(_, item) => ("Reads", item, ["const ", "*"]),
            Argument::Value(_, value) => ("Takes", value, ["", ""]),
        };
        let given = match given {
            // Each kernel has its own type for these.
            CudaType::Number(DType::F16 | DType::Bf16) => CudaType::Bytes(2),
            other => other,
        };
        let wanted = match given {
            CudaType::Bytes(bytes) => format!("{before}T{after}, for a T of {bytes} bytes"),
            _ => format!("{before}{}{after}", given.name()),
        };
        let _ = writeln!(
            text,
            "static_assert(arenaphy::{test}<{signature}::Parameter<{place}>, {}>::holds, \
             \"parameter {} of {entry} must be {wanted}, as its launch passes\");",
            given.name(),
            place + 1,
        );
    }
    text
}
