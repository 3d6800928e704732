# A host program may have its own protobuf, ONNX, gRPC, oneDNN or zlib, of any version, and must never meet Plait's.

find_program(PLAIT_PATCHELF patchelf REQUIRED)
set(private_folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/plait)

# This hides static dependencies, such as LLVM.
function(export_only_plait library)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  # Its threads outlive any dlclose, so its code must too.
  target_link_options(${library} PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
  set_property(TARGET ${library} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

# This also hides shared ones.
function(hide_dependencies library)
  export_only_plait(${library})
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/use_private_copies.cmake)
  # The script follows these paths to the originals, and then replaces them with ones that installing leaves alone.
  set_target_properties(${library} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
  set_property(TARGET ${library} APPEND PROPERTY LINK_DEPENDS ${script})
  add_custom_command(TARGET ${library} POST_BUILD VERBATIM
                     COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:${library}> -DFOLDER=${private_folder}
                             -DRECORDS=${PROJECT_BINARY_DIR}/private_copies -DNM=${CMAKE_NM} -DPATCHELF=${PLAIT_PATCHELF}
                             -P ${script})
endfunction()
