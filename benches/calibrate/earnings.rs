//! What each kernel of a family is worth, were the fastest way always taken.

use gemm_dsl::ModulePlan;

use crate::report::by_declaration;
use crate::timings::Race;
use crate::track::HOPELESS;

/// For each kernel, how much slower its declaration's races would be without it, in geometric mean.
pub fn print(races: &[Race]) {
    for (declaration, races) in by_declaration(races) {
        println!("{declaration}");
        for (index, kernel) in races[0].plan.kernels.iter().enumerate() {
            let loss = |race: &&Race| {
                let other = race.laps.iter().find(|lap| lap.choice.kernel() != index);
                // Ways that seem to be further behind than this are not timed.
                other.map_or(HOPELESS, |lap| lap.us / race.laps[0].us).ln()
            };
            let percent =
                100.0 * (races.iter().map(loss).sum::<f64>() / races.len() as f64).exp_m1();
            if matches!(kernel, ModulePlan::Gemm(_) | ModulePlan::Small(_)) {
                println!("{percent:7.2}%  {}", kernel.name());
            }
        }
    }
}
