//! The runs of a patch that wait for no doubt. `check` has one patch and the whole machine, and so makes them
//! side by side.

use std::path::Path;
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt, try_join_all};

use super::commands::{Tree, TreeRun, on_tree};
use super::{Baseline, Verifier, record, remembered, run_facts};
use crate::error::Result;
use crate::facts::{Status, Verification};
use crate::manifest::Network;
use crate::patch::Split;

#[derive(Clone, Copy, PartialEq)]
enum Which {
    Whole,
    Baseline,
    Code,
    Tests,
}

/// Returns how long the whole patch took.
pub async fn run(
    verifier: &Verifier<'_>,
    baseline: &Baseline,
    split: &Split,
    verification: &mut Verification,
    logs: &Path,
) -> Result<Duration> {
    // Runs that have the network could meet there.
    let side_by_side = verifier.task.taskless
        && verifier.task.network == Network::None
        && available_parallelism().is_ok_and(|cpus| cpus.get() > 1);
    let (is_mixed, has_code) = (verification.protected().next().is_some(), !split.code.files.is_empty());
    // The judge would ask for this one next, unless the others fail.
    let writes_tests = split.files.iter().any(|file| file.holds_tests() && file.status != Status::Deleted);
    let trees = [
        (Which::Whole, true),
        (Which::Baseline, true),
        (Which::Code, is_mixed && has_code),
        (Which::Tests, side_by_side && has_code && writes_tests && !split.tests.files.is_empty()),
    ];
    let timed = |which| {
        let runs: BoxFuture<Result<TreeRun>> = match which {
            Which::Whole => on_tree(verifier, Tree::new(&split.whole, "whole"), logs).boxed(),
            Which::Baseline => baseline.confirmed(verifier).boxed(),
            Which::Code => remembered::on_part(verifier, &split.code, "code", logs).boxed(),
            Which::Tests => remembered::on_part(verifier, &split.tests, "tests", logs).boxed(),
        };
        async move {
            let started = Instant::now();
            runs.await.map(|runs| (which, runs, started.elapsed()))
        }
    };
    let jobs: Vec<_> =
        trees.into_iter().filter(|(_, is_needed)| *is_needed).map(|(which, _)| timed(which)).collect();
    let mut done = Vec::new();
    if side_by_side {
        done = try_join_all(jobs).await?;
    } else {
        for job in jobs {
            done.push(job.await?);
        }
    }
    let (.., took) = done[0];
    for (which, tree, _) in done {
        record(verification, tree, |runs, run| match which {
            Which::Whole => runs.whole = Some(run),
            Which::Baseline => runs.baseline = run,
            Which::Code => runs.code = Some(run),
            Which::Tests => runs.tests = Some(run),
        });
    }
    if is_mixed && !has_code {
        run_facts(verification).for_each(|runs| runs.code = Some(runs.baseline.clone()));
    }
    Ok(took)
}
