//! The collectives' results and their peers, for every shape of their trees.

use ulfm_sim::count_peers;

#[test]
fn each_gives_its_result_and_each_sum_has_the_bits_of_the_binomial_tree() {
    for ranks in (1..=20).chain([31, 32, 33, 34, 35, 47, 48, 64, 65, 67, 257, 273]) {
        for per_host in [3, 300] {
            count_peers(ranks, per_host, (ranks * 7 / 9) as u64).unwrap();
        }
    }
}

#[test]
fn no_rank_has_more_than_64_peers_among_4096() {
    let peers = count_peers(4096, 32, 1000).unwrap();
    println!("{peers:?}");
    assert!(peers.iter().all(|(_, most)| (2..=64).contains(most)), "{peers:?}");
}
