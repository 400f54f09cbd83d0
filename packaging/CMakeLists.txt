set(share ${PROJECT_BINARY_DIR}/share)
set(doc share/doc/nccl-diag)

configure_file(nccl-diag.conf.5 ${share}/man/man5/nccl-diag.conf.5 @ONLY)
configure_file(nccl-diag.7 ${share}/man/man7/nccl-diag.7 @ONLY)
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    message(STATUS "Left out the commands' man pages and bash's completion: nccl-diag writes them, and cannot run here")
else()
    add_custom_command(OUTPUT ${share}/bash-completion/completions/nccl-diag
        COMMAND ${CMAKE_COMMAND} -E rm -rf ${share}/man/man1
        COMMAND nccl-diag manual --into ${share}
        DEPENDS nccl-diag COMMENT "Writing the man pages and bash's completion" VERBATIM)
    add_custom_target(manual ALL DEPENDS ${share}/bash-completion/completions/nccl-diag)
    add_dependencies(shipped manual)
    install(DIRECTORY ${share}/bash-completion DESTINATION share)
endif()
install(DIRECTORY ${share}/man DESTINATION share)
install(FILES ../README.md ../CHANGELOG.md ../CONTRIBUTING.md ../LICENSE DESTINATION ${doc})
install(FILES ../tests/workloads/finetune.py DESTINATION ${doc}/tests/workloads)
install(DIRECTORY monitoring DESTINATION ${NCCL_DIAG_SHARE})
install(DIRECTORY ../docs DESTINATION ${doc})
install(DIRECTORY ../examples/sbatch DESTINATION ${doc}/examples)

# The debs and RPMs, which are put together under DESTDIR, bring their own py-spy.
install(CODE [[
    if("$ENV{DESTDIR}" STREQUAL "")
        message(STATUS "For Python frames in stacks, run `pip install py-spy` in the job's Python environment.")
    endif()]])

include(deb.cmake)
