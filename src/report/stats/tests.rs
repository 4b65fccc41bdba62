//! The expected values are those of SciPy 1.17.1 and statsmodels 0.15.0, by the call that each test names.

use super::*;

const FIRST: [(u32, u32); 10] =
    [(3, 3), (2, 3), (3, 3), (1, 3), (0, 3), (2, 2), (3, 3), (2, 3), (1, 1), (3, 3)];
const SECOND: [(u32, u32); 10] =
    [(1, 3), (2, 3), (0, 3), (2, 3), (0, 3), (1, 3), (1, 2), (1, 3), (0, 3), (2, 3)];

fn tally((hits, attempts): (u32, u32)) -> Tally {
    Tally { hits, attempts }
}

/// Single attempts: tasks that only the first solves, only the second, and both.
fn singles(first: usize, second: usize, both: usize) -> Paired {
    let (yes, no) = (tally((1, 1)), tally((0, 1)));
    Paired::new(&[vec![(yes, no); first], vec![(no, yes); second], vec![(yes, yes); both]].concat())
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    let agree = found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-7);
    assert!(agree && found.len() == expected.len(), "{found:?} is not {expected:?}");
}

/// `proportion_confint(hits, trials, method="wilson")`
#[test]
fn single_attempts_get_wilsons_interval() {
    let rows = [
        (8, 10, [0.49016247, 0.94331785]),
        (0, 10, [0.0, 0.27753280]),
        (10, 10, [0.72246720, 1.0]),
        (1, 1, [0.20654931, 1.0]),
        (331, 500, [0.61944274, 0.70208698]),
    ];
    for (hits, trials, expected) in rows {
        let tasks: Vec<_> = (0..trials).map(|index| tally((u32::from(index < hits), 1))).collect();
        assert_close(&rate(&tasks).unwrap().1, &expected);
    }
    assert_eq!(rate(&[]), None);
}

/// The sample size comes from `OLS(outcomes, ones).fit(cov_type="cluster")`.
#[test]
fn several_attempts_are_clustered_by_task() {
    let (share, interval) = rate(&FIRST.map(tally)).unwrap();
    assert_close(&[share, interval[0], interval[1]], &[0.74074074, 0.43618178, 0.91343503]);
}

#[test]
fn attempts_that_always_agree_add_no_certainty() {
    let tasks: Vec<_> = (0..10).map(|index| tally((if index < 8 { 50 } else { 0 }, 50))).collect();
    assert_close(&rate(&tasks).unwrap().1, &[0.49016247, 0.94331785]);
    assert_close(&[Paired::new(&[(tally((50, 50)), tally((0, 50))); 3]).p_value()], &[0.25]);
}

/// `hypergeom.sf(0, attempts, hits, k)` and `hypergeom.pmf(k, attempts, hits, k)`
#[test]
fn pass_k_is_the_unbiased_estimate() {
    for (k, expected) in [(1, [0.76666667, 0.76666667]), (2, [0.85185185, 0.62962963]), (3, [0.875, 0.5])] {
        let (any, all) = pass_k(&FIRST.map(tally), k).unwrap();
        assert_close(&[any, all], &expected);
    }
    assert_eq!(pass_k(&FIRST.map(tally), 4), None);
}

/// `mcnemar(table, exact=True)`
#[test]
fn single_attempts_get_the_exact_mcnemar_test() {
    let rows = [
        (1, 9, 0.021484375),
        (0, 5, 0.0625),
        (7, 7, 1.0),
        (0, 0, 1.0),
        (60, 35, 0.01337870),
        (1400, 1250, 0.00379033),
    ];
    for (first, second, expected) in rows {
        assert_close(&[singles(first, second, 3).p_value()], &[expected]);
    }
}

/// `permutation_test((differences,), sum, permutation_type="samples", n_resamples=inf)`
#[test]
fn several_attempts_get_the_exact_sign_flip_test() {
    let paired = Paired::new(&FIRST.map(tally).into_iter().zip(SECOND.map(tally)).collect::<Vec<_>>());
    assert_close(&[paired.difference(), paired.p_value()], &[0.41666667, 0.03125]);
}

#[test]
fn a_slight_difference_is_no_surer_than_a_tie() {
    let tie = (tally((10, 10)), tally((10, 10)));
    let width = |first| {
        let [low, high] = Paired::new(&[first, tie, tie, tie, tie]).interval();
        high - low
    };
    assert!(width((tally((10, 10)), tally((9, 10)))) >= width(tie) - 1e-9);
}

/// `multipletests(p_values, method="holm")`
#[test]
fn many_pairs_are_corrected() {
    assert_close(&holm(&[0.01, 0.04, 0.03, 0.005, 0.7]), &[0.04, 0.09, 0.09, 0.025, 0.7]);
}

/// Tasks are easy or hard for both candidates, which is what ties attempts together.
/// Returns the samples, and the two true rates.
fn simulate(
    random: &mut fastrand::Rng,
    tasks: usize,
    attempts: u32,
    skills: [f64; 2],
) -> (Vec<(Tally, Tally)>, [f64; 2]) {
    let sample = |_| {
        let ease = random.f64();
        let [a, b] = skills.map(|skill| {
            tally(((0..attempts).filter(|_| random.f64() < ease.powf(1.0 / skill)).count() as u32, attempts))
        });
        (a, b)
    };
    ((0..tasks).map(sample).collect(), skills.map(|skill| skill / (skill + 1.0)))
}

#[test]
fn intervals_cover_the_truth_and_equals_are_seldom_told_apart() {
    const ROUNDS: u32 = 1000;
    let mut random = fastrand::Rng::with_seed(5);
    for (tasks, attempts) in [(10, 1), (50, 1), (5, 5), (20, 3), (50, 5)] {
        for skills in [[1.0, 1.0], [6.0, 1.0], [0.25, 0.5]] {
            let mut counts = [0; 3];
            for _ in 0..ROUNDS {
                let (samples, [a, b]) = simulate(&mut random, tasks, attempts, skills);
                let covers = |[low, high]: [f64; 2], truth| u32::from((low..=high).contains(&truth));
                let paired = Paired::new(&samples);
                counts[0] += covers(rate(&samples.iter().map(|(a, _)| *a).collect::<Vec<_>>()).unwrap().1, a);
                counts[1] += covers(paired.interval(), a - b);
                counts[2] += u32::from(a == b && paired.p_value() < ALPHA);
            }
            let [rates, differences, false_alarms] = counts.map(|count| f64::from(count) / f64::from(ROUNDS));
            let case =
                format!("{tasks} tasks × {attempts}, {skills:?}: {rates} {differences} {false_alarms}");
            println!("{case}");
            assert!(rates > 0.925 && differences > 0.925 && false_alarms < 0.06, "{case}");
            assert!(tasks < 50 || (rates < 0.98 && differences < 0.98), "too wide: {case}");
        }
    }
}

#[test]
fn the_tasks_needed_do_find_the_gap_about_four_times_in_five() {
    let (gap, needed) = singles(4, 1, 15).tasks_needed(ALPHA);
    assert_close(&[gap], &[0.15]);
    let mut random = fastrand::Rng::with_seed(5);
    let found = (0..500).filter(|_| {
        let draws: Vec<_> = (0..needed).map(|_| random.u8(..20)).collect();
        let [first, second] =
            [0..4, 4..5].map(|side| draws.iter().filter(|draw| side.contains(*draw)).count());
        singles(first, second, needed - first - second).p_value() < ALPHA
    });
    let found = found.count();
    assert!((350..450).contains(&found), "{needed} tasks found it {found} times in 500");
    assert!(singles(0, 0, 500).tasks_needed(ALPHA).1 > 500);
    assert!(singles(1, 0, 0).tasks_needed(ALPHA).1 >= 6);
}
