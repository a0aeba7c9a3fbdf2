//! How sentence-transformers pools a checkpoint's rows.

use super::{Config, Mapping};
use crate::{Error, Pooling};

const MODULES: &str = "modules.json";
/// Each mode's name, its older flag, and ours where we have it.
const MODES: [(&str, &str, Option<Pooling>); 6] = [
    ("mean", "pooling_mode_mean_tokens", Some(Pooling::Mean)),
    ("cls", "pooling_mode_cls_token", Some(Pooling::Cls)),
    ("lasttoken", "pooling_mode_lasttoken", Some(Pooling::Last)),
    ("max", "pooling_mode_max_tokens", None),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", None),
    ("weightedmean", "pooling_mode_weightedmean_tokens", None),
];

impl Mapping {
    /// Sets `pooling_type` from `modules.json` and the files that it names, where the checkpoint has them.
    pub fn pooling(&mut self, config: &Config) -> Result<(), Error> {
        let Some(modules) = config.side_file(MODULES)? else { return Ok(()) };
        for module in modules.as_array().ok_or_else(|| Error::invalid(MODULES, "no list", "a list"))? {
            let module = config.of_file(MODULES, module)?;
            match module.text("type")?.and_then(|class| class.rsplit('.').next()).unwrap_or_default() {
                "Transformer" | "Normalize" => {}
                "Pooling" => {
                    let file = format!("{}/config.json", module.text("path")?.unwrap_or("1_Pooling"));
                    let options =
                        config.side_file(&file)?.ok_or_else(|| Error::invalid(&file, "absent", "given"))?;
                    self.set("pooling_type", mode(&config.of_file(&file, &options)?)? as u32);
                }
                other => return Err(Error::unsupported(MODULES, format!("a module of type {other:?}"))),
            }
        }
        Ok(())
    }
}

fn mode(options: &Config) -> Result<Pooling, Error> {
    let mut chosen = Vec::new();
    for (name, flag, pooling) in MODES {
        if options.text("pooling_mode")?.map_or(options.flag(flag, false)?, |mode| mode == name) {
            chosen.push(pooling);
        }
    }
    match chosen[..] {
        [Some(pooling)] => Ok(pooling),
        _ => Err(Error::unsupported(
            options.name("pooling_mode"),
            "pooling other than mean, CLS or last token",
        )),
    }
}
