use super::Cuts;

#[test]
fn blocks_cover_the_rows_once_and_fit_their_scratch() {
    for (rows, block, threads) in itertools::iproduct!(1..60, 1..20, 1..9) {
        let cuts = Cuts::new(rows, block, threads);
        let blocks = (0..cuts.count).map(|number| cuts.rows(number));
        assert!(blocks.clone().all(|it| (1..=block).contains(&it.len())), "{rows} {block} {threads}");
        assert!(blocks.flatten().eq(0..rows), "{rows} {block} {threads}");
    }
}

#[test]
fn two_threads_get_equal_shares_of_seven_blocks() {
    let cuts = Cuts::new(14, 2, 2);
    assert_eq!((cuts.count, cuts.rows(4).start), (8, 7));
}
