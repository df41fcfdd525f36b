//! What the page shows, and to whom.

use std::net::{Ipv4Addr, Ipv6Addr};

use arenaphy::Config;
use arenaphy::config::serve::Serve;
use arenaphy::stream::Input;

use crate::error::{Result, ensure};

#[derive(Clone, PartialEq)]
pub(in crate::daemon) struct LivePlan {
    pub(super) input: Input,
    has_page: bool,
    pub(super) shows_identities: bool,
    pub(super) has_constellation: bool,
    hosts: Vec<String>,
}

impl LivePlan {
    pub fn new(serve: &Serve, input: Input) -> Result<Self> {
        let page = serve.page.clone().unwrap_or_default();
        ensure!(
            serve.metrics.is_some() || serve.page.is_none() || page.enabled == Some(false),
            "[serve.page] needs an address: set `metrics` under [serve]"
        );
        for host in &page.hosts {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            ensure!(
                !host.is_empty() && host.chars().all(is_allowed),
                "serve.page.hosts has {host:?}: give a name alone, such as \"radio.example.org\""
            );
        }
        let is_local = serve.metrics.is_some_and(|it| it.0.ip().to_canonical().is_loopback());
        let own = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let mut hosts = page.hosts;
        hosts.extend(["localhost".into(), own.trim().into(), format!("{}.local", own.trim())]);
        Ok(Self {
            input,
            has_page: serve.metrics.is_some() && page.enabled != Some(false),
            shows_identities: page.identities.unwrap_or(is_local),
            has_constellation: page.constellation != Some(false),
            hosts,
        })
    }

    pub fn has_page(&self) -> bool {
        self.has_page
    }

    /// Whether to plan the receiver with symbols that its config does not ask for.
    pub fn adds_symbols(&self, config: &Config) -> bool {
        self.has_page && !config.output.symbols && has_symbols(config) && self.has_constellation
    }

    /// Whether the page answers a request with this `Host` header.
    ///
    /// Any web site can point a name of its own at this machine, and its scripts may then read what
    /// comes from that name. It cannot do so with an IP address, or with a name that is listed.
    pub fn is_served_as(&self, host: &[u8]) -> bool {
        let Ok(host) = str::from_utf8(host) else { return false };
        let name = match host.rsplit_once(':') {
            Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
            _ => host,
        };
        let bracketed = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let is_same = |own: &String| {
            own.trim_end_matches('.').eq_ignore_ascii_case(name.trim_end_matches('.'))
        };
        name.parse::<Ipv4Addr>().is_ok()
            || bracketed.is_some_and(|address| address.parse::<Ipv6Addr>().is_ok())
            || self.hosts.iter().any(is_same)
    }
}

pub(super) fn has_symbols(config: &Config) -> bool {
    config.waveform().is_ok_and(|waveform| waveform.arrays(config.antennas()).symbols.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_address_shows_identities_unasked() {
        for (address, page, shows) in [
            ("9464", "", true),
            ("'[::1]:9464'", "", true),
            ("'0.0.0.0:9464'", "", false),
            ("'192.0.2.1:9464'", "", false),
            ("'0.0.0.0:9464'", "page.identities = true", true),
        ] {
            let text = format!("[wifi]\n[serve]\nmetrics = {address}\n{page}\n[serve.source.pipe]");
            let config: Config = text.parse().unwrap();
            let plan =
                LivePlan::new(config.serve.as_ref().unwrap(), config.stream_input().unwrap());
            assert_eq!(plan.unwrap().shows_identities, shows, "{address}");
        }
    }
}
