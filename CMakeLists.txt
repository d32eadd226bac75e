cmake_minimum_required(VERSION 3.28.0...3.28.0 FATAL_ERROR)

project(CascadeWarp)

set(EXTENSION_HOMEPAGE "")
set(EXTENSION_CONTRIBUTORS "CascadeWarp developers")
set(EXTENSION_DESCRIPTION "One-click registration of chest radiographs, CT, MR and PET, with subtraction, fusion, lesion follow-up, 4D CT, and contours and dose carried back to DICOM.")
set(EXTENSION_ICONURL "")
set(EXTENSION_SCREENSHOTURLS "")
set(EXTENSION_DEPENDS "PyTorch")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

# The two shared packages go beside the modules, where Python finds them. Globbing keeps the lists current.
file(GLOB_RECURSE shared_scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  CascadeWarpLib/*.py
  cascadewarp/*.py
  )
file(GLOB_RECURSE shared_resources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  CascadeWarpLib/*
  cascadewarp/*
  )
list(FILTER shared_resources EXCLUDE REGEX "\\.pyc?$")
ctkMacroCompilePythonScript(
  TARGET_NAME CascadeWarpShared
  SCRIPTS "${shared_scripts}"
  RESOURCES "${shared_resources}"
  DESTINATION_DIR ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}
  INSTALL_DIR ${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}
  NO_INSTALL_SUBDIR
  )

add_subdirectory(CABNRegistration)
add_subdirectory(PCNetRegistration)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
