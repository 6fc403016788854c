//! The system calls that the I/O analysis follows.

/// Where in its arguments a call says what it acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The first is a descriptor.
    Descriptor,
    /// The second is.
    SecondDescriptor,
    /// The first is a path.
    Path,
    /// The first is a folder's descriptor, and the second a path.
    PathAt,
    /// The first points to the one `pollfd`.
    Polled,
    Nothing,
}

/// Each line is `Variant = its constant in libc, and its Subject`. Only x86-64 has all of those after `older`.
macro_rules! calls {
    ($($call:ident = $number:ident $subject:ident,)* ; older: $($old:ident = $old_number:ident $old_subject:ident,)*) => {
        /// Each takes the arguments of the system call of its name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Call { $($call,)* $($old,)* }

        impl Call {
            /// In the order of their discriminants.
            pub const ALL: &[Call] = &[$(Call::$call,)* $(Call::$old,)*];

            /// As strace has it.
            pub fn name(self) -> &'static str {
                let constant = match self {
                    $(Call::$call => stringify!($number),)*
                    $(Call::$old => stringify!($old_number),)*
                };
                constant.trim_start_matches("SYS_")
            }

            #[inline]
            pub fn subject(self) -> Subject {
                match self { $(Call::$call => Subject::$subject,)* $(Call::$old => Subject::$old_subject,)* }
            }

            #[inline]
            pub fn of_number(number: libc::c_long) -> Option<Call> {
                match number {
                    $(libc::$number => Some(Call::$call),)*
                    $(#[cfg(target_arch = "x86_64")] libc::$old_number => Some(Call::$old),)*
                    _ => None,
                }
            }
        }
    };
}

calls! {
    Read = SYS_read Descriptor,
    Pread = SYS_pread64 Descriptor,
    Readv = SYS_readv Descriptor,
    Preadv = SYS_preadv Descriptor,
    Preadv2 = SYS_preadv2 Descriptor,
    Recvfrom = SYS_recvfrom Descriptor,
    Recvmsg = SYS_recvmsg Descriptor,
    Recvmmsg = SYS_recvmmsg Descriptor,
    Write = SYS_write Descriptor,
    Pwrite = SYS_pwrite64 Descriptor,
    Writev = SYS_writev Descriptor,
    Pwritev = SYS_pwritev Descriptor,
    Pwritev2 = SYS_pwritev2 Descriptor,
    Sendto = SYS_sendto Descriptor,
    Sendmsg = SYS_sendmsg Descriptor,
    Sendmmsg = SYS_sendmmsg Descriptor,
    CopyFileRange = SYS_copy_file_range Descriptor,
    Splice = SYS_splice Descriptor,
    Fsync = SYS_fsync Descriptor,
    Fdatasync = SYS_fdatasync Descriptor,
    Syncfs = SYS_syncfs Descriptor,
    Msync = SYS_msync Nothing,
    Openat = SYS_openat PathAt,
    Openat2 = SYS_openat2 PathAt,
    Close = SYS_close Descriptor,
    Fstat = SYS_fstat Descriptor,
    Fstatat = SYS_newfstatat PathAt,
    Statx = SYS_statx PathAt,
    Faccessat = SYS_faccessat PathAt,
    Faccessat2 = SYS_faccessat2 PathAt,
    Readlinkat = SYS_readlinkat PathAt,
    Getdents = SYS_getdents64 Descriptor,
    Lseek = SYS_lseek Descriptor,
    Unlinkat = SYS_unlinkat PathAt,
    Renameat2 = SYS_renameat2 PathAt,
    Mkdirat = SYS_mkdirat PathAt,
    Ftruncate = SYS_ftruncate Descriptor,
    Fallocate = SYS_fallocate Descriptor,
    Fcntl = SYS_fcntl Descriptor,
    Flock = SYS_flock Descriptor,
    Connect = SYS_connect Descriptor,
    Accept = SYS_accept Descriptor,
    Accept4 = SYS_accept4 Descriptor,
    Ppoll = SYS_ppoll Polled,
    Socket = SYS_socket Nothing,
    Socketpair = SYS_socketpair Nothing,
    Bind = SYS_bind Descriptor,
    Pipe2 = SYS_pipe2 Nothing,
    Dup = SYS_dup Descriptor,
    Dup3 = SYS_dup3 Descriptor,
    CloseRange = SYS_close_range Nothing,
    Chdir = SYS_chdir Path,
    Fchdir = SYS_fchdir Descriptor,
    Sendfile = SYS_sendfile SecondDescriptor,
    ; older:
    Open = SYS_open Path,
    Creat = SYS_creat Path,
    Stat = SYS_stat Path,
    Lstat = SYS_lstat Path,
    Access = SYS_access Path,
    Readlink = SYS_readlink Path,
    Unlink = SYS_unlink Path,
    Rmdir = SYS_rmdir Path,
    Rename = SYS_rename Path,
    Renameat = SYS_renameat PathAt,
    Mkdir = SYS_mkdir Path,
    Poll = SYS_poll Polled,
    Pipe = SYS_pipe Nothing,
    Dup2 = SYS_dup2 Descriptor,
}

impl Call {
    pub fn reads(self) -> bool {
        use Call::*;
        matches!(self, Read | Pread | Readv | Preadv | Preadv2 | Recvfrom | Recvmsg | Recvmmsg)
    }

    pub fn writes(self) -> bool {
        use Call::*;
        matches!(self, Write | Pwrite | Writev | Pwritev | Pwritev2 | Sendto | Sendmsg | Sendmmsg)
    }

    pub fn copies(self) -> bool {
        matches!(self, Call::Sendfile | Call::CopyFileRange | Call::Splice)
    }

    pub fn moves_bytes(self) -> bool {
        self.reads() || self.writes() || self.copies()
    }

    pub fn opens(self) -> bool {
        matches!(self, Call::Open | Call::Creat | Call::Openat | Call::Openat2)
    }

    /// Whether it is followed only to know which file a descriptor has, and is not counted.
    pub fn is_bookkeeping(self) -> bool {
        use Call::*;
        matches!(self, Socket | Socketpair | Bind | Pipe | Pipe2 | Dup | Dup2 | Dup3 | CloseRange | Chdir | Fchdir)
    }

    /// The bytes that a call asked to move. Where its arguments do not say, it is those that it has moved.
    pub fn asked_bytes(self, third_argument: u64, result: i64) -> u32 {
        let asked = match self {
            Call::Read | Call::Pread | Call::Recvfrom | Call::Write | Call::Pwrite | Call::Sendto => third_argument,
            _ if self.moves_bytes() => result.max(0) as u64,
            _ => 0,
        };
        asked.min(u32::MAX.into()) as u32
    }

    /// Whether it opens a file so that each write waits for the disk.
    pub fn opens_durably(self, second_argument: u64, third_argument: u64) -> bool {
        let flags = match self {
            Call::Open => second_argument,
            Call::Openat => third_argument,
            _ => 0,
        };
        // `O_SYNC` includes this bit.
        flags as libc::c_int & libc::O_DSYNC != 0
    }
}
