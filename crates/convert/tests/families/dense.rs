//! The cases of `scripts/dense_fixture.py`.

use crate::family::Case;

#[test]
fn llama() {
    let case = Case::new("dense", "llama");
    case.check();
    case.notices_the_other_pairing();
    case.notices_key("rope.freq_base", 500_f32);
    case.notices_option("/rms_norm_eps", 0.1);
    case.refuses_key("attention.head_count_kv", 4_u32, "a divisor of the 6 query heads");
    case.refuses_option("/hidden_act", "gelu", "hidden_act");
}
