# git archive --prefix=nccl-diag-VERSION/ -o nccl-diag-VERSION.tar.gz HEAD && rpmbuild -tb nccl-diag-VERSION.tar.gz
# `--without slurm` leaves out the plugin. Some of the libraries are in EPEL and CRB.
# py-spy is fetched from PyPI: scripts/bundle-py-spy says how to build with no network.
%bcond_without slurm

%if %{with slurm}
%global slurm_number %(sed -n 's/^#define SLURM_VERSION_NUMBER //p' %{_includedir}/slurm/slurm_version.h)
%global slurm_release %(n=%{slurm_number}; printf '%%d.%%02d' $((n >> 16)) $((n >> 8 & 255)))
%global slurm_later %(n=%{slurm_number}; printf '%%d.%%02d' $((n >> 16)) $(((n >> 8 & 255) + 1)))
%endif
%global private_lib %{_prefix}/lib/nccl-diag
%global __provides_exclude_from ^%{private_lib}/
# py-spy comes ready built, with no build ID.
%undefine _missing_build_ids_terminate_build

Name:           nccl-diag
Version:        0.2.0
Release:        1%{?dist}
Summary:        Names the rank, node or setting behind a hung NCCL job
License:        Apache-2.0 AND MIT
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  cmake >= 3.22, make, boost-devel >= 1.74, cli11-devel, fmt-devel, json-devel, rapidjson-devel, spdlog-devel
BuildRequires:  pkgconfig(libdw) >= 0.188, pkgconfig(libelf), pkgconfig(libibverbs)
BuildRequires:  glibc-static, libstdc++-static, python3
BuildRequires:  pkgconfig(libsodium), pkgconfig(libzstd), pkgconfig(re2), pkgconfig(zlib)
%if 0%{?rhel} == 9
BuildRequires:  gcc-toolset-13-gcc-c++, gcc-toolset-13-annobin-plugin-gcc
%else
BuildRequires:  gcc-c++ >= 12
%endif
%if %{with slurm}
BuildRequires:  slurm-devel >= 22.05
%endif

%description
The command, the agent, the collector, the probe and py-spy. They need no CUDA, Slurm or daemon.

%if %{with slurm}
%package slurm
Summary:        The plugin behind srun --nccl-diag, for Slurm %{slurm_release}
Release:        1.slurm%{slurm_release}%{?dist}
Requires:       %{name}%{?_isa} = %{version}
Requires:       (slurm >= %{slurm_release} with slurm < %{slurm_later})

%description slurm
It changes no job until plugstack.conf includes %{_datadir}/nccl-diag/plugstack.conf.
%endif

%prep
%setup -q

%build
%if 0%{?rhel} == 9
. /opt/rh/gcc-toolset-13/enable
%endif
%{?set_build_flags}
cmake -S . -B build -DCMAKE_INSTALL_PREFIX=%{_prefix} -DNCCL_DIAG_TESTS=OFF -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON
cmake --build build --target shipped %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build --component main
scripts/bundle-py-spy %{buildroot}%{_prefix}
%if %{with slurm}
DESTDIR=%{buildroot} cmake --install build --component slurm
%endif

%files
%{_bindir}/nccl-diag
%dir %{private_lib}
%{private_lib}/apptainer-env.sh
%{private_lib}/libnccl-diag-probe.so
%{private_lib}/*/
%{private_lib}/nccl-diag-entry
%{_prefix}/libexec/nccl-diag/
%dir %{_datadir}/nccl-diag
%{_datadir}/nccl-diag/collect-switch-counters
%{_datadir}/nccl-diag/demo/
%{_datadir}/nccl-diag/health-check
%{_datadir}/nccl-diag/monitoring/
%{_datadir}/nccl-diag/report.schema.json
%{_datadir}/bash-completion/completions/nccl-diag
%{_mandir}/man[157]/nccl-diag*
%doc %{_datadir}/doc/nccl-diag/

%if %{with slurm}
%files slurm
%{private_lib}/spank_nccl_diag.so
%{_datadir}/nccl-diag/plugstack.conf
%endif
