use std::num::NonZeroUsize;

use super::*;

fn pool(threads: usize, poll: u8) -> Pool {
    Pool::new(&Options { threads: NonZeroUsize::new(threads), poll: Some(poll), ..Options::default() })
        .unwrap()
}

#[test]
fn every_chunk_runs_once_whatever_the_team_size() {
    for poll in [0, 50] {
        let pool = pool(5, poll);
        let mut scratch = [(); 5];
        for round in 0..2000 {
            let counts: Vec<AtomicUsize> = (0..round * 7 % 41).map(|_| AtomicUsize::new(0)).collect();
            pool.team(round % 5 + 1, &mut scratch).run(counts.len(), |chunk, ()| {
                counts[chunk].fetch_add(1, Relaxed);
            });
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
        }
    }
}

#[test]
fn sleeping_workers_wake_and_a_stuck_thread_s_chunks_are_stolen() {
    let pool = pool(2, 0);
    thread::sleep(Duration::from_millis(20));
    let finished = AtomicUsize::new(0);
    // The first chunk ends only after all the others, half of which began as the same thread's.
    pool.team(2, &mut [(); 2]).run(8, |chunk, ()| {
        while chunk == 0 && finished.load(SeqCst) < 7 {
            thread::yield_now();
        }
        finished.fetch_add(1, SeqCst);
    });
    assert_eq!(finished.into_inner(), 8);
}

#[test]
fn a_sleeping_leader_is_woken_by_the_last_chunk() {
    let pool = pool(2, 50);
    let (leader, both_in) = (thread::current().id(), std::sync::Barrier::new(2));
    let mut ran = [false; 2];
    pool.team(2, &mut ran).run(2, |_, ran| {
        both_in.wait();
        if thread::current().id() != leader {
            thread::sleep(Duration::from_millis(20));
        }
        *ran = true;
    });
    assert_eq!(ran, [true; 2]);
}

#[test]
fn a_panic_reaches_the_leader_and_leaves_the_pool_usable() {
    let pool = pool(3, 50);
    let mut counts = [0; 3];
    let failing = || pool.team(3, &mut [(); 3]).run(30, |chunk, ()| assert_ne!(chunk, 29));
    assert!(panic::catch_unwind(AssertUnwindSafe(failing)).is_err());
    pool.team(3, &mut counts).run(30, |_, count| *count += 1);
    assert_eq!(counts.iter().sum::<i32>(), 30);
}

#[cfg(target_os = "linux")]
#[test]
fn a_mask_holds_every_thread_and_the_leader_gets_its_own_back() {
    let allowed = Affinity::current().unwrap().cpus();
    let cpu = allowed[allowed.len() - 1];
    let cpu_mask = Some(crate::CpuMask::from_range(&format!("{cpu}-{cpu}")).unwrap());
    assert_eq!(Pool::new(&Options { cpu_mask: cpu_mask.clone(), ..Options::default() }).unwrap().size(), 1);

    let pool = Pool::new(&Options { threads: NonZeroUsize::new(2), cpu_mask, ..Options::default() }).unwrap();
    let (mut seen, both_in) = ([vec![], vec![]], std::sync::Barrier::new(2));
    pool.team(2, &mut seen).run(2, |_, seen| {
        both_in.wait();
        *seen = Affinity::current().unwrap().cpus();
    });
    assert_eq!(seen, [[cpu], [cpu]]);
    assert_eq!(Affinity::current().unwrap().cpus(), allowed);
}

#[cfg(target_os = "linux")]
#[test]
fn strict_placement_gives_each_thread_one_cpu_in_turn() {
    let allowed = Affinity::current().unwrap().cpus();
    let placement = Placement::new(&Options { strict: true, ..Options::default() }).unwrap().unwrap();
    for thread in 0..2 * allowed.len() {
        assert_eq!(placement.affinity(thread).cpus(), [allowed[thread % allowed.len()]]);
    }
}
