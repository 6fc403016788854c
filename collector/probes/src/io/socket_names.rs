//! Names sockets by what they are for: the server that they lead to, or the address that their clients come to.
//!
//! A client's own port is left out, so that all connections to one server add up.

use std::net::{IpAddr, SocketAddr};

use crate::off_cpu::descriptors::{Description, Role};

/// The text of a `sockaddr`. None for a family that has none here.
pub fn address_text(sockaddr: &[u8]) -> Option<String> {
    let (family, rest) = sockaddr.split_first_chunk()?;
    let ip: IpAddr = match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_UNIX => return unix_path(rest),
        libc::AF_INET => (*rest.get(2..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*rest.get(6..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(match u16::from_be_bytes(*rest.first_chunk()?) {
        // The kernel chooses the port.
        0 => ip.to_canonical().to_string(),
        port => SocketAddr::new(ip.to_canonical(), port).to_string(),
    })
}

fn unix_path(path: &[u8]) -> Option<String> {
    let (prefix, name) = match path {
        [] => return None,
        [0, abstract_name @ ..] => ("@", abstract_name),
        _ => ("", path),
    };
    Some(format!("{prefix}{}", String::from_utf8_lossy(name.split(|&byte| byte == 0).next()?)))
}

/// The name for a socket that was looked up in `/proc`, where it is described by both its ends. None for anything else.
pub fn from_description(Description { name, role }: &Description) -> Option<String> {
    let (protocol, ends) = name.split_once(' ').filter(|_| role.is_socket())?;
    Some(match (role, ends.split_once(" to ")) {
        // Only a server's end has a path. A client's end cannot be told from one of a pair.
        (Role::Unnamed, _) => "unix to a peer".to_owned(),
        (Role::Accepted, Some((local, _))) => format!("{protocol} accepted on {local}"),
        (Role::Accepted, None) => format!("{protocol} accepted on {ends}"),
        (_, Some((_, peer))) => format!("{protocol} to {peer}"),
        (_, None) => format!("{protocol} on {ends}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_of_each_family_are_read_and_cut_ones_refused() {
        let text = |family: i32, rest: &[u8]| address_text(&[&(family as u16).to_ne_bytes(), rest].concat());
        assert_eq!(text(libc::AF_INET, &[0x15, 0x38, 10, 0, 0, 7]).unwrap(), "10.0.0.7:5432");
        assert_eq!(text(libc::AF_INET6, &[&[0, 80][..], &[0; 19], &[1]].concat()).unwrap(), "[::1]:80");
        assert_eq!(text(libc::AF_UNIX, b"/run/db\0junk").unwrap(), "/run/db");
        assert_eq!(text(libc::AF_UNIX, b"\0bus").unwrap(), "@bus");
        assert_eq!(
            [text(libc::AF_INET, &[0, 80, 1]), text(libc::AF_UNIX, b""), address_text(&[2])],
            [None, None, None]
        );
    }
}
