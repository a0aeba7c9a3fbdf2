//! The cases of each cache type, with every kind of attention.

use super::{Case, Inputs, attention, case, cross_attention, parts, sparse};
use crate::{Attention, CacheType, CacheTypes, GraphId, Heads, Pool};

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for keys in CacheType::ALL {
        for values in CacheType::ALL {
            let types = CacheTypes { keys, values };
            let mut plain = Vec::new();
            if types != CacheTypes::default() {
                plain.push(attention((2, 1, 40, 24, None, 19, 1, 0.5)));
            }
            if keys == values {
                plain.extend([latent(1, 7, [96, 64], 70), latent(2, 1, [27, 19], 270)]);
            }
            if keys == values && keys != CacheType::F16 {
                plain.extend([
                    attention((1, 5, 128, 96, None, 70, 1, 0.3)),
                    attention((1, 2, 8, 8, Some(70), 330, 1, 1.0)),
                    attention((1, 3, 96, 128, None, 21, 7, 0.3)),
                    cross_attention(),
                    sparse::indexed_attention((3, 25, 7, None, 110)),
                ]);
            }
            cases.extend(plain.into_iter().map(|case| with_types(case, types)));
        }
    }
    let mixed = CacheTypes { keys: CacheType::Q4_0, values: CacheType::F32 };
    let others = [latent(1, 3, [64, 40], 20), sparse::indexed_attention((4, 3, 2, Some(30), 70))];
    cases.extend(others.map(|case| with_types(case, mixed)));
    cases
}

fn with_types(mut case: Case, types: CacheTypes) -> Case {
    for graph in 0..case.network.graphs().len() {
        case.network.set_cache_types(GraphId(graph), types);
    }
    Case { name: format!("{}, cached as {} and {}", case.name, types.keys, types.values), ..case }
}

fn latent(count: usize, group: usize, [key_width, value_width]: [usize; 2], length: usize) -> Case {
    let name = format!("latent attention {count}x{group} heads of {key_width}/{value_width}");
    let case = case(name, Inputs::Uniform(1.0), |b| {
        let [queries, latents] = parts(b, [count * group * key_width, count * key_width]);
        let cache = b.latents(Pool::Paged { window: None }, Heads { count, key_width, value_width }, latents);
        b.attention(queries, Attention::new(cache, 0.5))
    });
    Case { length, ..case }
}
