# After find_package(gdfc), link to gdfc::shared or gdfc::static.
if(TARGET gdfc::shared)
  return()
endif()
get_filename_component(_gdfc_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(gdfc::shared SHARED IMPORTED)
set_target_properties(gdfc::shared PROPERTIES
  IMPORTED_LOCATION "${_gdfc_prefix}/lib/libgdfc.so"
  INTERFACE_INCLUDE_DIRECTORIES "${_gdfc_prefix}/include")

add_library(gdfc::static STATIC IMPORTED)
set_target_properties(gdfc::static PROPERTIES
  IMPORTED_LOCATION "${_gdfc_prefix}/lib/libgdfc.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_gdfc_prefix}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m")
unset(_gdfc_prefix)
