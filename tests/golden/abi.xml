<abi-corpus version='2.1' architecture='elf-amd-x86_64' soname='libringdump.so.0'>
  <elf-function-symbols>
    <elf-symbol name='rd_armed' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_attach' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_attach_all' version='RINGDUMP_0.3' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_attributes_for_shard' version='RINGDUMP_0.3' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_attributes_get' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_attributes_release' version='RINGDUMP_0.3' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_await_triggers' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_check' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_close' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_create' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_describe' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_destroy' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_ignore_environment' version='RINGDUMP_0.3' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_load' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_on_warning' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_parse' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_set' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_counters_get' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_cursor_close' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_cursor_json' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_cursor_next' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_cursor_open' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_cursor_read' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_cursor_values' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_diff' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_doctor' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_dtype_name' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_dump' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_dump_borrowed' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_dump_named' version='RINGDUMP_0.3' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_dump_op' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_exception' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_export' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_file_close' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_file_dump' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_file_open' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_file_write' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_file_write_text' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_flush' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_global_close' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_global_disable' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_global_dumper' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_global_enable' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_global_exception_add' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_global_exception_get' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_global_flags' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_global_register' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_graph_begin' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_graph_destroy' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_graph_end' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_graph_prepare' version='RINGDUMP_0.3' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_graph_replayed' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_histograms' version='RINGDUMP_0.3' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_import' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_import_as' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_info' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_kind_name' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_nan' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_nan_strict' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_on_wait' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_op_get' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_open' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_phase' version='RINGDUMP_0.3' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_phase_name' version='RINGDUMP_0.3' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_prepare_device' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_reconfigure' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_recover' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_report' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_repro' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_attachment' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_close' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_events' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_explain' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_file_mode' version='RINGDUMP_0.3' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_last_step' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_open' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_refresh' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_status' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_skip' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_step' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_tap_enabled' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_tap_get' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_tap_selected' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_tap_stores' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_trigger' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_verify' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_version' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_watch' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='dtype.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='type-id-1'/>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='1152' id='type-id-3'>
      <subrange length='18' type-id='type-id-4' id='type-id-5'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-6' id='type-id-7'>
      <subrange length='24' type-id='type-id-4' id='type-id-8'/>
    </array-type-def>
    <typedef-decl name='__uint32_t' type-id='type-id-9' filepath='types.h' line='42' column='1' id='type-id-10'/>
    <typedef-decl name='uint32_t' type-id='type-id-10' filepath='stdint-uintn.h' line='26' column='1' id='type-id-11'/>
    <type-decl name='unsigned int' size-in-bits='32' id='type-id-9'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='type-id-4'/>
    <qualified-type-def type-id='type-id-1' const='yes' id='type-id-12'/>
    <pointer-type-def type-id='type-id-12' size-in-bits='64' id='type-id-13'/>
    <qualified-type-def type-id='type-id-13' const='yes' id='type-id-2'/>
    <qualified-type-def type-id='type-id-14' const='yes' id='type-id-6'/>
    <function-decl name='rd_dtype_name' mangled-name='rd_dtype_name' filepath='dtype.c' line='18' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_dtype_name@@RINGDUMP_0.1'>
      <parameter type-id='type-id-11' name='dtype' filepath='dtype.c' line='18' column='1'/>
      <return type-id='type-id-13'/>
    </function-decl>
    <function-decl name='rd_kind_name' mangled-name='rd_kind_name' filepath='dtype.c' line='28' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_kind_name@@RINGDUMP_0.1'>
      <parameter type-id='type-id-11' name='kind' filepath='dtype.c' line='28' column='1'/>
      <return type-id='type-id-13'/>
    </function-decl>
    <function-decl name='rd_phase_name' mangled-name='rd_phase_name' filepath='dtype.c' line='33' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_phase_name@@RINGDUMP_0.3'>
      <parameter type-id='type-id-11' name='phase' filepath='dtype.c' line='33' column='1'/>
      <return type-id='type-id-13'/>
    </function-decl>
    <class-decl name='rd_dtype_info' is-struct='yes' visibility='default' filepath='dtype.h' line='10' column='1' is-declaration-only='yes' id='type-id-14'/>
    <var-decl name='rd_dtypes' type-id='type-id-7' visibility='default' filepath='dtype.h' line='19' column='1'/>
    <var-decl name='rd_kind_names' type-id='type-id-3' visibility='default' filepath='dtype.h' line='20' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='error.c' language='LANG_C11'>
    <function-decl name='rd_version' mangled-name='rd_version' filepath='error.c' line='10' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_version@@RINGDUMP_0.1'>
      <return type-id='type-id-13'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='dump.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-1' size-in-bits='8160' id='type-id-15'>
      <subrange length='1020' type-id='type-id-4' id='type-id-16'/>
    </array-type-def>
    <type-decl name='int' size-in-bits='32' id='type-id-17'/>
    <type-decl name='long int' size-in-bits='64' id='type-id-18'/>
    <class-decl name='rd_error' size-in-bits='8192' is-struct='yes' visibility='default' filepath='ringdump.h' line='23' column='1' id='type-id-19'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='code' type-id='type-id-17' visibility='default' filepath='ringdump.h' line='24' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='message' type-id='type-id-15' visibility='default' filepath='ringdump.h' line='25' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_tensor' size-in-bits='768' is-struct='yes' visibility='default' filepath='ringdump.h' line='192' column='1' id='type-id-20'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='193' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='194' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='data' type-id='type-id-21' visibility='default' filepath='ringdump.h' line='195' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='offset_bytes' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='196' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='shape' type-id='type-id-23' visibility='default' filepath='ringdump.h' line='197' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='strides' type-id='type-id-23' visibility='default' filepath='ringdump.h' line='198' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='ndim' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='199' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='dtype' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='200' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='device' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='201' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='device_index' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='202' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='stream' type-id='type-id-21' visibility='default' filepath='ringdump.h' line='203' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='step' type-id='type-id-24' visibility='default' filepath='ringdump.h' line='204' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='call' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='205' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='608'>
        <var-decl name='attributes' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='206' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='task_id' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='207' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='672'>
        <var-decl name='stream_id' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='208' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='phase' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='209' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='736'>
        <var-decl name='reserved' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='210' column='1'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__int64_t' type-id='type-id-18' filepath='types.h' line='44' column='1' id='type-id-25'/>
    <typedef-decl name='__uint64_t' type-id='type-id-4' filepath='types.h' line='45' column='1' id='type-id-26'/>
    <typedef-decl name='int64_t' type-id='type-id-25' filepath='stdint-intn.h' line='27' column='1' id='type-id-24'/>
    <typedef-decl name='uint64_t' type-id='type-id-26' filepath='stdint-uintn.h' line='27' column='1' id='type-id-22'/>
    <qualified-type-def type-id='type-id-24' const='yes' id='type-id-27'/>
    <pointer-type-def type-id='type-id-27' size-in-bits='64' id='type-id-23'/>
    <qualified-type-def type-id='type-id-20' const='yes' id='type-id-28'/>
    <pointer-type-def type-id='type-id-28' size-in-bits='64' id='type-id-29'/>
    <pointer-type-def type-id='type-id-19' size-in-bits='64' id='type-id-30'/>
    <pointer-type-def type-id='type-id-31' size-in-bits='64' id='type-id-32'/>
    <pointer-type-def type-id='type-id-33' size-in-bits='64' id='type-id-34'/>
    <pointer-type-def type-id='type-id-35' size-in-bits='64' id='type-id-21'/>
    <type-decl name='void' id='type-id-35'/>
    <function-decl name='rd_tap_enabled' mangled-name='rd_tap_enabled' filepath='dump.c' line='75' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_tap_enabled@@RINGDUMP_0.1'>
      <parameter type-id='type-id-32' name='tap' filepath='dump.c' line='75' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_tap_stores' mangled-name='rd_tap_stores' filepath='dump.c' line='80' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_tap_stores@@RINGDUMP_0.2'>
      <parameter type-id='type-id-32' name='tap' filepath='dump.c' line='80' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_tap_selected' mangled-name='rd_tap_selected' filepath='dump.c' line='85' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_tap_selected@@RINGDUMP_0.1'>
      <parameter type-id='type-id-32' name='tap' filepath='dump.c' line='85' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_dump' mangled-name='rd_dump' filepath='dump.c' line='255' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_dump@@RINGDUMP_0.1'>
      <parameter type-id='type-id-32' name='tap' filepath='dump.c' line='255' column='1'/>
      <parameter type-id='type-id-29' name='tensor' filepath='dump.c' line='255' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='dump.c' line='255' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_dump_borrowed' mangled-name='rd_dump_borrowed' filepath='dump.c' line='270' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_dump_borrowed@@RINGDUMP_0.1'>
      <parameter type-id='type-id-32' name='tap' filepath='dump.c' line='270' column='1'/>
      <parameter type-id='type-id-29' name='tensor' filepath='dump.c' line='270' column='1'/>
      <parameter type-id='type-id-34' name='release' filepath='dump.c' line='270' column='1'/>
      <parameter type-id='type-id-21' name='arg' filepath='dump.c' line='270' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='dump.c' line='271' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_skip' mangled-name='rd_skip' filepath='dump.c' line='301' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_skip@@RINGDUMP_0.1'>
      <parameter type-id='type-id-32' name='tap' filepath='dump.c' line='301' column='1'/>
      <parameter type-id='type-id-13' name='reason' filepath='dump.c' line='301' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='dump.c' line='301' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <class-decl name='rd_tap' is-struct='yes' visibility='default' filepath='tap.h' line='18' column='1' is-declaration-only='yes' id='type-id-31'/>
    <function-type size-in-bits='64' id='type-id-33'>
      <parameter type-id='type-id-21'/>
      <return type-id='type-id-35'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='graph.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-36' size-in-bits='64' id='type-id-37'/>
    <function-decl name='rd_graph_end' mangled-name='rd_graph_end' filepath='graph.c' line='54' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_graph_end@@RINGDUMP_0.1'>
      <parameter type-id='type-id-37' name='graph' filepath='graph.c' line='54' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='graph.c' line='54' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_graph_prepare' mangled-name='rd_graph_prepare' filepath='graph.c' line='78' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_graph_prepare@@RINGDUMP_0.3'>
      <parameter type-id='type-id-37' name='graph' filepath='graph.c' line='78' column='1'/>
      <parameter type-id='type-id-21' name='stream' filepath='graph.c' line='78' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='graph.c' line='78' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_graph_replayed' mangled-name='rd_graph_replayed' filepath='graph.c' line='147' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_graph_replayed@@RINGDUMP_0.1'>
      <parameter type-id='type-id-37' name='graph' filepath='graph.c' line='147' column='1'/>
      <parameter type-id='type-id-21' name='stream' filepath='graph.c' line='147' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='graph.c' line='147' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_graph_destroy' mangled-name='rd_graph_destroy' filepath='graph.c' line='164' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_graph_destroy@@RINGDUMP_0.1'>
      <parameter type-id='type-id-37' name='graph' filepath='graph.c' line='164' column='1'/>
      <return type-id='type-id-35'/>
    </function-decl>
    <class-decl name='rd_graph' is-struct='yes' visibility='default' filepath='graph_slots.h' line='46' column='1' is-declaration-only='yes' id='type-id-36'/>
  </abi-instr>
  <abi-instr address-size='64' path='op.c' language='LANG_C11'>
    <class-decl name='rd_op_call' size-in-bits='320' is-struct='yes' visibility='default' filepath='ringdump.h' line='250' column='1' id='type-id-38'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='251' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='252' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='inputs' type-id='type-id-29' visibility='default' filepath='ringdump.h' line='253' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='outputs' type-id='type-id-29' visibility='default' filepath='ringdump.h' line='253' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='workspaces' type-id='type-id-29' visibility='default' filepath='ringdump.h' line='253' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='task_id' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='254' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='stream_id' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='254' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-38' const='yes' id='type-id-39'/>
    <pointer-type-def type-id='type-id-39' size-in-bits='64' id='type-id-40'/>
    <pointer-type-def type-id='type-id-41' size-in-bits='64' id='type-id-42'/>
    <function-decl name='rd_dump_op' mangled-name='rd_dump_op' filepath='op.c' line='58' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_dump_op@@RINGDUMP_0.1'>
      <parameter type-id='type-id-42' name='op' filepath='op.c' line='58' column='1'/>
      <parameter type-id='type-id-40' name='call' filepath='op.c' line='58' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='op.c' line='58' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <class-decl name='rd_op' is-struct='yes' visibility='default' filepath='tap_table.h' line='10' column='1' is-declaration-only='yes' id='type-id-41'/>
  </abi-instr>
  <abi-instr address-size='64' path='watch.c' language='LANG_C11'>
    <function-decl name='rd_watch' mangled-name='rd_watch' filepath='watch.c' line='51' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_watch@@RINGDUMP_0.1'>
      <parameter type-id='type-id-32' name='after' filepath='watch.c' line='51' column='1'/>
      <parameter type-id='type-id-32' name='watched' filepath='watch.c' line='51' column='1'/>
      <parameter type-id='type-id-29' name='tensor' filepath='watch.c' line='51' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='watch.c' line='51' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ascend.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-43' const='yes' id='type-id-44'/>
    <class-decl name='rd_device_ops' is-struct='yes' visibility='default' filepath='device.h' line='109' column='1' is-declaration-only='yes' id='type-id-43'/>
    <var-decl name='rd_ascend_ops' type-id='type-id-44' visibility='default' filepath='device.h' line='150' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='cuda.c' language='LANG_C11'>
    <var-decl name='rd_cuda_ops' type-id='type-id-44' visibility='default' filepath='device.h' line='150' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='device.c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='type-id-45'/>
    <var-decl name='rd_thread_is_ours' type-id='type-id-45' visibility='default' filepath='device.h' line='149' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='host.c' language='LANG_C11'>
    <var-decl name='rd_host_ops' type-id='type-id-44' visibility='default' filepath='device.h' line='150' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='opencl.c' language='LANG_C11'>
    <var-decl name='rd_opencl_ops' type-id='type-id-44' visibility='default' filepath='device.h' line='150' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='plan.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='1216' id='type-id-46'>
      <subrange length='19' type-id='type-id-4' id='type-id-47'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='384' id='type-id-48'>
      <subrange length='6' type-id='type-id-4' id='type-id-49'/>
    </array-type-def>
    <var-decl name='rd_kernel_names' type-id='type-id-46' visibility='default' filepath='plan.h' line='97' column='1'/>
    <var-decl name='rd_kernel_sources' type-id='type-id-48' visibility='default' filepath='plan.h' line='101' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='attach.c' language='LANG_C11'>
    <class-decl name='rd_attachment' size-in-bits='256' is-struct='yes' visibility='default' filepath='ringdump.h' line='358' column='1' id='type-id-50'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='type-id-13' visibility='default' filepath='ringdump.h' line='359' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='media_type' type-id='type-id-13' visibility='default' filepath='ringdump.h' line='359' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='data' type-id='type-id-21' visibility='default' filepath='ringdump.h' line='360' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='nbytes' type-id='type-id-51' visibility='default' filepath='ringdump.h' line='361' column='1'/>
      </data-member>
    </class-decl>
    <typedef-decl name='size_t' type-id='type-id-4' filepath='stddef.h' line='214' column='1' id='type-id-51'/>
    <pointer-type-def type-id='type-id-52' size-in-bits='64' id='type-id-53'/>
    <pointer-type-def type-id='type-id-50' size-in-bits='64' id='type-id-54'/>
    <pointer-type-def type-id='type-id-55' size-in-bits='64' id='type-id-56'/>
    <function-decl name='rd_attach' mangled-name='rd_attach' filepath='attach.c' line='215' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_attach@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='attach.c' line='215' column='1'/>
      <parameter type-id='type-id-13' name='name' filepath='attach.c' line='215' column='1'/>
      <parameter type-id='type-id-13' name='media_type' filepath='attach.c' line='215' column='1'/>
      <parameter type-id='type-id-21' name='data' filepath='attach.c' line='215' column='1'/>
      <parameter type-id='type-id-51' name='nbytes' filepath='attach.c' line='215' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='attach.c' line='216' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_attach_all' mangled-name='rd_attach_all' filepath='attach.c' line='230' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_attach_all@@RINGDUMP_0.3'>
      <parameter type-id='type-id-56' name='dumper' filepath='attach.c' line='230' column='1'/>
      <parameter type-id='type-id-13' name='name' filepath='attach.c' line='230' column='1'/>
      <parameter type-id='type-id-22' name='least_bytes' filepath='attach.c' line='230' column='1'/>
      <parameter type-id='type-id-53' name='next' filepath='attach.c' line='231' column='1'/>
      <parameter type-id='type-id-21' name='arg' filepath='attach.c' line='231' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='attach.c' line='232' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <class-decl name='rd_dumper' is-struct='yes' visibility='default' filepath='dumper.h' line='10' column='1' is-declaration-only='yes' id='type-id-55'/>
    <function-type size-in-bits='64' id='type-id-52'>
      <parameter type-id='type-id-54'/>
      <parameter type-id='type-id-21'/>
      <parameter type-id='type-id-30'/>
      <return type-id='type-id-17'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='failures.c' language='LANG_C11'>
    <class-decl name='rd_device_exception' size-in-bits='192' is-struct='yes' visibility='default' filepath='global.h' line='49' column='1' id='type-id-57'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-11' visibility='default' filepath='global.h' line='50' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='device_index' type-id='type-id-11' visibility='default' filepath='global.h' line='51' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='stream_id' type-id='type-id-11' visibility='default' filepath='global.h' line='51' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='task_id' type-id='type-id-11' visibility='default' filepath='global.h' line='51' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='thread_id' type-id='type-id-11' visibility='default' filepath='global.h' line='51' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='code' type-id='type-id-11' visibility='default' filepath='global.h' line='51' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-57' const='yes' id='type-id-58'/>
    <pointer-type-def type-id='type-id-58' size-in-bits='64' id='type-id-59'/>
    <pointer-type-def type-id='type-id-57' size-in-bits='64' id='type-id-60'/>
    <function-decl name='rd_armed' mangled-name='rd_armed' filepath='failures.c' line='7' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_armed@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='failures.c' line='7' column='1'/>
      <return type-id='type-id-11'/>
    </function-decl>
    <function-decl name='rd_trigger' mangled-name='rd_trigger' filepath='failures.c' line='12' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_trigger@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='failures.c' line='12' column='1'/>
      <parameter type-id='type-id-13' name='cause' filepath='failures.c' line='12' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='failures.c' line='12' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_exception' mangled-name='rd_exception' filepath='failures.c' line='36' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_exception@@RINGDUMP_0.1'>
      <parameter type-id='type-id-32' name='tap' filepath='failures.c' line='36' column='1'/>
      <parameter type-id='type-id-13' name='message' filepath='failures.c' line='36' column='1'/>
      <parameter type-id='type-id-13' name='stack' filepath='failures.c' line='36' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='failures.c' line='36' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_global_exception_add' mangled-name='rd_global_exception_add' filepath='failures.c' line='56' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_exception_add@@RINGDUMP_0.1'>
      <parameter type-id='type-id-59' name='given' filepath='failures.c' line='56' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='failures.c' line='56' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_global_exception_get' mangled-name='rd_global_exception_get' filepath='failures.c' line='65' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_exception_get@@RINGDUMP_0.1'>
      <parameter type-id='type-id-22' name='number' filepath='failures.c' line='65' column='1'/>
      <parameter type-id='type-id-60' name='exception' filepath='failures.c' line='65' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='failures.c' line='65' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='flush.c' language='LANG_C11'>
    <class-decl name='rd_counters' size-in-bits='832' is-struct='yes' visibility='default' filepath='ringdump.h' line='383' column='1' id='type-id-61'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='384' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='rank' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='385' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='attempt' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='386' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='ring_high_water' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='387' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='records' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='388' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='bytes' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='389' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='dropped' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='390' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='skipped' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='391' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='blocked_ns' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='392' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='arena_high_water_bytes' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='393' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='staging_high_water_bytes' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='394' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='io_path' type-id='type-id-13' visibility='default' filepath='ringdump.h' line='395' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='triggers' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='396' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='fetched_bytes' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='397' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='pinned_records' type-id='type-id-22' visibility='default' filepath='ringdump.h' line='398' column='1'/>
      </data-member>
    </class-decl>
    <pointer-type-def type-id='type-id-62' size-in-bits='64' id='type-id-63'/>
    <pointer-type-def type-id='type-id-61' size-in-bits='64' id='type-id-64'/>
    <function-decl name='rd_flush' mangled-name='rd_flush' filepath='flush.c' line='19' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_flush@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='flush.c' line='19' column='1'/>
      <parameter type-id='type-id-24' name='timeout_ms' filepath='flush.c' line='19' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='flush.c' line='19' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_await_triggers' mangled-name='rd_await_triggers' filepath='flush.c' line='46' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_await_triggers@@RINGDUMP_0.2'>
      <parameter type-id='type-id-56' name='dumper' filepath='flush.c' line='46' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='flush.c' line='46' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_on_wait' mangled-name='rd_on_wait' filepath='flush.c' line='72' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_on_wait@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='flush.c' line='72' column='1'/>
      <parameter type-id='type-id-63' name='interrupted' filepath='flush.c' line='72' column='1'/>
      <parameter type-id='type-id-21' name='arg' filepath='flush.c' line='72' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='flush.c' line='72' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_counters_get' mangled-name='rd_counters_get' filepath='flush.c' line='82' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_counters_get@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='flush.c' line='82' column='1'/>
      <parameter type-id='type-id-64' name='out' filepath='flush.c' line='82' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='flush.c' line='82' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-62'>
      <parameter type-id='type-id-21'/>
      <return type-id='type-id-17'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='global.c' language='LANG_C11'>
    <typedef-decl name='rd_switch_callback' type-id='type-id-65' filepath='global.h' line='42' column='1' id='type-id-66'/>
    <pointer-type-def type-id='type-id-67' size-in-bits='64' id='type-id-65'/>
    <pointer-type-def type-id='type-id-56' size-in-bits='64' id='type-id-68'/>
    <function-decl name='rd_global_flags' mangled-name='rd_global_flags' filepath='global.c' line='305' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_flags@@RINGDUMP_0.1'>
      <return type-id='type-id-11'/>
    </function-decl>
    <function-decl name='rd_global_enable' mangled-name='rd_global_enable' filepath='global.c' line='314' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_enable@@RINGDUMP_0.1'>
      <parameter type-id='type-id-22' name='switches' filepath='global.c' line='314' column='1'/>
      <parameter type-id='type-id-13' name='json' filepath='global.c' line='314' column='1'/>
      <parameter type-id='type-id-51' name='nbytes' filepath='global.c' line='314' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='global.c' line='314' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_global_disable' mangled-name='rd_global_disable' filepath='global.c' line='330' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_disable@@RINGDUMP_0.1'>
      <parameter type-id='type-id-30' name='err' filepath='global.c' line='330' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_global_dumper' mangled-name='rd_global_dumper' filepath='global.c' line='352' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_dumper@@RINGDUMP_0.1'>
      <parameter type-id='type-id-68' name='dumper' filepath='global.c' line='352' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='global.c' line='352' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_global_register' mangled-name='rd_global_register' filepath='global.c' line='378' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_register@@RINGDUMP_0.1'>
      <parameter type-id='type-id-11' name='id' filepath='global.c' line='378' column='1'/>
      <parameter type-id='type-id-66' name='on_enable' filepath='global.c' line='378' column='1'/>
      <parameter type-id='type-id-66' name='on_disable' filepath='global.c' line='378' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='global.c' line='378' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_global_close' mangled-name='rd_global_close' filepath='global.c' line='391' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_close@@RINGDUMP_0.1'>
      <parameter type-id='type-id-30' name='err' filepath='global.c' line='391' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-67'>
      <parameter type-id='type-id-22'/>
      <parameter type-id='type-id-13'/>
      <parameter type-id='type-id-51'/>
      <return type-id='type-id-17'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='lifetime.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-69' const='yes' id='type-id-70'/>
    <pointer-type-def type-id='type-id-70' size-in-bits='64' id='type-id-71'/>
    <function-decl name='rd_open' mangled-name='rd_open' filepath='lifetime.c' line='92' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_open@@RINGDUMP_0.1'>
      <parameter type-id='type-id-68' name='out' filepath='lifetime.c' line='92' column='1'/>
      <parameter type-id='type-id-13' name='path' filepath='lifetime.c' line='92' column='1'/>
      <parameter type-id='type-id-71' name='given' filepath='lifetime.c' line='92' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='lifetime.c' line='92' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_prepare_device' mangled-name='rd_prepare_device' filepath='lifetime.c' line='124' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_prepare_device@@RINGDUMP_0.2'>
      <parameter type-id='type-id-56' name='dumper' filepath='lifetime.c' line='124' column='1'/>
      <parameter type-id='type-id-11' name='device' filepath='lifetime.c' line='124' column='1'/>
      <parameter type-id='type-id-11' name='device_index' filepath='lifetime.c' line='124' column='1'/>
      <parameter type-id='type-id-21' name='stream' filepath='lifetime.c' line='124' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='lifetime.c' line='125' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_close' mangled-name='rd_close' filepath='lifetime.c' line='152' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_close@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='lifetime.c' line='152' column='1'/>
      <parameter type-id='type-id-24' name='timeout_ms' filepath='lifetime.c' line='152' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='lifetime.c' line='152' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <class-decl name='rd_config' is-struct='yes' visibility='default' filepath='config.h' line='20' column='1' is-declaration-only='yes' id='type-id-69'/>
  </abi-instr>
  <abi-instr address-size='64' path='registry.c' language='LANG_C11'>
    <class-decl name='rd_op_info' size-in-bits='384' is-struct='yes' visibility='default' filepath='ringdump.h' line='234' column='1' id='type-id-72'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='235' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='236' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='type-id-13' visibility='default' filepath='ringdump.h' line='237' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='model' type-id='type-id-13' visibility='default' filepath='ringdump.h' line='238' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='op_type' type-id='type-id-13' visibility='default' filepath='ringdump.h' line='239' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='input_count' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='240' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='output_count' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='240' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='workspace_count' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='240' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='reserved' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='241' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_tap_info' size-in-bits='320' is-struct='yes' visibility='default' filepath='ringdump.h' line='163' column='1' id='type-id-73'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='164' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='kind' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='165' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='type-id-13' visibility='default' filepath='ringdump.h' line='166' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='model' type-id='type-id-13' visibility='default' filepath='ringdump.h' line='167' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='op_type' type-id='type-id-13' visibility='default' filepath='ringdump.h' line='168' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='index' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='169' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='flags' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='170' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-72' const='yes' id='type-id-74'/>
    <pointer-type-def type-id='type-id-74' size-in-bits='64' id='type-id-75'/>
    <qualified-type-def type-id='type-id-73' const='yes' id='type-id-76'/>
    <pointer-type-def type-id='type-id-76' size-in-bits='64' id='type-id-77'/>
    <pointer-type-def type-id='type-id-37' size-in-bits='64' id='type-id-78'/>
    <pointer-type-def type-id='type-id-42' size-in-bits='64' id='type-id-79'/>
    <pointer-type-def type-id='type-id-32' size-in-bits='64' id='type-id-80'/>
    <pointer-type-def type-id='type-id-11' size-in-bits='64' id='type-id-81'/>
    <class-decl name='rd_graph' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-82'/>
    <function-decl name='rd_tap_get' mangled-name='rd_tap_get' filepath='registry.c' line='34' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_tap_get@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='registry.c' line='34' column='1'/>
      <parameter type-id='type-id-77' name='given' filepath='registry.c' line='34' column='1'/>
      <parameter type-id='type-id-80' name='tap' filepath='registry.c' line='34' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='registry.c' line='34' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_dump_named' mangled-name='rd_dump_named' filepath='registry.c' line='48' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_dump_named@@RINGDUMP_0.3'>
      <parameter type-id='type-id-56' name='dumper' filepath='registry.c' line='48' column='1'/>
      <parameter type-id='type-id-13' name='name' filepath='registry.c' line='48' column='1'/>
      <parameter type-id='type-id-11' name='kind' filepath='registry.c' line='48' column='1'/>
      <parameter type-id='type-id-29' name='tensor' filepath='registry.c' line='48' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='registry.c' line='49' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_op_get' mangled-name='rd_op_get' filepath='registry.c' line='80' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_op_get@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='registry.c' line='80' column='1'/>
      <parameter type-id='type-id-75' name='given' filepath='registry.c' line='80' column='1'/>
      <parameter type-id='type-id-79' name='out' filepath='registry.c' line='80' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='registry.c' line='80' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_attributes_get' mangled-name='rd_attributes_get' filepath='registry.c' line='114' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_attributes_get@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='registry.c' line='114' column='1'/>
      <parameter type-id='type-id-13' name='json' filepath='registry.c' line='114' column='1'/>
      <parameter type-id='type-id-81' name='attributes' filepath='registry.c' line='114' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='registry.c' line='114' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_attributes_release' mangled-name='rd_attributes_release' filepath='registry.c' line='130' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_attributes_release@@RINGDUMP_0.3'>
      <parameter type-id='type-id-56' name='dumper' filepath='registry.c' line='130' column='1'/>
      <parameter type-id='type-id-11' name='attributes' filepath='registry.c' line='130' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_graph_begin' mangled-name='rd_graph_begin' filepath='registry.c' line='136' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_graph_begin@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='registry.c' line='136' column='1'/>
      <parameter type-id='type-id-78' name='graph' filepath='registry.c' line='136' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='registry.c' line='136' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='shard.c' language='LANG_C11'>
    <class-decl name='rd_shard' size-in-bits='576' is-struct='yes' visibility='default' filepath='ringdump.h' line='297' column='1' id='type-id-83'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='298' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='299' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='shape' type-id='type-id-23' visibility='default' filepath='ringdump.h' line='300' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='offset' type-id='type-id-23' visibility='default' filepath='ringdump.h' line='301' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='spans' type-id='type-id-84' visibility='default' filepath='ringdump.h' line='302' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='other_attributes' type-id='type-id-13' visibility='default' filepath='ringdump.h' line='303' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='start' type-id='type-id-24' visibility='default' filepath='ringdump.h' line='304' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='ndim' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='305' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='span_count' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='306' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='term' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='307' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='480'>
        <var-decl name='term_count' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='307' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='divisor' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='308' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='544'>
        <var-decl name='reserved' type-id='type-id-11' visibility='default' filepath='ringdump.h' line='309' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_shard_span' size-in-bits='192' is-struct='yes' visibility='default' filepath='ringdump.h' line='290' column='1' id='type-id-85'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='dim' type-id='type-id-24' visibility='default' filepath='ringdump.h' line='291' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='start' type-id='type-id-24' visibility='default' filepath='ringdump.h' line='291' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='length' type-id='type-id-24' visibility='default' filepath='ringdump.h' line='291' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-83' const='yes' id='type-id-86'/>
    <pointer-type-def type-id='type-id-86' size-in-bits='64' id='type-id-87'/>
    <qualified-type-def type-id='type-id-85' const='yes' id='type-id-88'/>
    <pointer-type-def type-id='type-id-88' size-in-bits='64' id='type-id-84'/>
    <function-decl name='rd_attributes_for_shard' mangled-name='rd_attributes_for_shard' filepath='shard.c' line='119' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_attributes_for_shard@@RINGDUMP_0.3'>
      <parameter type-id='type-id-56' name='dumper' filepath='shard.c' line='119' column='1'/>
      <parameter type-id='type-id-87' name='given' filepath='shard.c' line='119' column='1'/>
      <parameter type-id='type-id-81' name='attributes' filepath='shard.c' line='119' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='shard.c' line='120' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='steps.c' language='LANG_C11'>
    <function-decl name='rd_step' mangled-name='rd_step' filepath='steps.c' line='115' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_step@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='steps.c' line='115' column='1'/>
      <parameter type-id='type-id-24' name='step' filepath='steps.c' line='115' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='steps.c' line='115' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_phase' mangled-name='rd_phase' filepath='steps.c' line='138' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_phase@@RINGDUMP_0.3'>
      <parameter type-id='type-id-56' name='dumper' filepath='steps.c' line='138' column='1'/>
      <parameter type-id='type-id-11' name='phase' filepath='steps.c' line='138' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='steps.c' line='138' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_reconfigure' mangled-name='rd_reconfigure' filepath='steps.c' line='149' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_reconfigure@@RINGDUMP_0.1'>
      <parameter type-id='type-id-56' name='dumper' filepath='steps.c' line='149' column='1'/>
      <parameter type-id='type-id-71' name='config' filepath='steps.c' line='149' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='steps.c' line='149' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ascend_export.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-89' const='yes' id='type-id-90'/>
    <class-decl name='rd_export_format' is-struct='yes' visibility='default' filepath='export.h' line='42' column='1' is-declaration-only='yes' id='type-id-89'/>
    <var-decl name='rd_ascend_format' type-id='type-id-90' visibility='default' filepath='export.h' line='47' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='ascend_file.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='1920' id='type-id-91'>
      <subrange length='30' type-id='type-id-4' id='type-id-92'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-93' id='type-id-94'>
      <subrange length='24' type-id='type-id-4' id='type-id-8'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-95' const='yes' id='type-id-93'/>
    <class-decl name='rd_ascend_dtype' is-struct='yes' visibility='default' filepath='ascend.h' line='16' column='1' is-declaration-only='yes' id='type-id-95'/>
    <var-decl name='rd_ascend_dtypes' type-id='type-id-94' visibility='default' filepath='ascend.h' line='20' column='1'/>
    <var-decl name='rd_ascend_formats' type-id='type-id-91' visibility='default' filepath='ascend.h' line='21' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='ascend_import.c' language='LANG_C11'>
    <class-decl name='rd_progress' size-in-bits='128' is-struct='yes' visibility='default' filepath='reader.h' line='167' column='1' id='type-id-96'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='report' type-id='type-id-97' visibility='default' filepath='reader.h' line='168' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='arg' type-id='type-id-21' visibility='default' filepath='reader.h' line='169' column='1'/>
      </data-member>
    </class-decl>
    <pointer-type-def type-id='type-id-1' size-in-bits='64' id='type-id-98'/>
    <pointer-type-def type-id='type-id-98' size-in-bits='64' id='type-id-99'/>
    <qualified-type-def type-id='type-id-96' const='yes' id='type-id-100'/>
    <pointer-type-def type-id='type-id-100' size-in-bits='64' id='type-id-101'/>
    <pointer-type-def type-id='type-id-102' size-in-bits='64' id='type-id-97'/>
    <function-decl name='rd_import' mangled-name='rd_import' filepath='ascend_import.c' line='124' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_import@@RINGDUMP_0.1'>
      <parameter type-id='type-id-13' name='folder' filepath='ascend_import.c' line='124' column='1'/>
      <parameter type-id='type-id-13' name='path' filepath='ascend_import.c' line='124' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='ascend_import.c' line='124' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='ascend_import.c' line='124' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='ascend_import.c' line='125' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-102'>
      <parameter type-id='type-id-22'/>
      <parameter type-id='type-id-22'/>
      <parameter type-id='type-id-21'/>
      <return type-id='type-id-17'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='columns.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-103' id='type-id-104'>
      <subrange length='32' type-id='type-id-4' id='type-id-105'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-106' const='yes' id='type-id-103'/>
    <class-decl name='rd_column_heading' is-struct='yes' visibility='default' filepath='columns.h' line='13' column='1' is-declaration-only='yes' id='type-id-106'/>
    <var-decl name='rd_column_headings' type-id='type-id-104' visibility='default' filepath='columns.h' line='19' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='export.c' language='LANG_C11'>
    <class-decl name='rd_filter' size-in-bits='1088' is-struct='yes' visibility='default' filepath='reader.h' line='54' column='1' id='type-id-107'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-11' visibility='default' filepath='reader.h' line='55' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-11' visibility='default' filepath='reader.h' line='56' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='first_step' type-id='type-id-24' visibility='default' filepath='reader.h' line='57' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='last_step' type-id='type-id-24' visibility='default' filepath='reader.h' line='57' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='rank' type-id='type-id-11' visibility='default' filepath='reader.h' line='58' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='attempt' type-id='type-id-11' visibility='default' filepath='reader.h' line='58' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='seq' type-id='type-id-22' visibility='default' filepath='reader.h' line='59' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='name' type-id='type-id-13' visibility='default' filepath='reader.h' line='60' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='glob' type-id='type-id-13' visibility='default' filepath='reader.h' line='61' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='model' type-id='type-id-13' visibility='default' filepath='reader.h' line='62' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='kinds' type-id='type-id-22' visibility='default' filepath='reader.h' line='63' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='index' type-id='type-id-11' visibility='default' filepath='reader.h' line='64' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='608'>
        <var-decl name='call' type-id='type-id-11' visibility='default' filepath='reader.h' line='64' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='more_globs' type-id='type-id-108' visibility='default' filepath='reader.h' line='65' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='excludes' type-id='type-id-108' visibility='default' filepath='reader.h' line='66' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='step_ranges' type-id='type-id-109' visibility='default' filepath='reader.h' line='67' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='ranks' type-id='type-id-110' visibility='default' filepath='reader.h' line='68' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='more_glob_count' type-id='type-id-11' visibility='default' filepath='reader.h' line='69' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='928'>
        <var-decl name='exclude_count' type-id='type-id-11' visibility='default' filepath='reader.h' line='69' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='step_range_count' type-id='type-id-11' visibility='default' filepath='reader.h' line='69' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='992'>
        <var-decl name='rank_count' type-id='type-id-11' visibility='default' filepath='reader.h' line='69' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1024'>
        <var-decl name='phases' type-id='type-id-22' visibility='default' filepath='reader.h' line='70' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_step_range' size-in-bits='128' is-struct='yes' visibility='default' filepath='reader.h' line='49' column='1' id='type-id-111'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='first' type-id='type-id-24' visibility='default' filepath='reader.h' line='50' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='last' type-id='type-id-24' visibility='default' filepath='reader.h' line='50' column='1'/>
      </data-member>
    </class-decl>
    <pointer-type-def type-id='type-id-2' size-in-bits='64' id='type-id-108'/>
    <qualified-type-def type-id='type-id-107' const='yes' id='type-id-112'/>
    <pointer-type-def type-id='type-id-112' size-in-bits='64' id='type-id-113'/>
    <qualified-type-def type-id='type-id-111' const='yes' id='type-id-114'/>
    <pointer-type-def type-id='type-id-114' size-in-bits='64' id='type-id-109'/>
    <qualified-type-def type-id='type-id-11' const='yes' id='type-id-115'/>
    <pointer-type-def type-id='type-id-115' size-in-bits='64' id='type-id-110'/>
    <function-decl name='rd_export' mangled-name='rd_export' filepath='export.c' line='340' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_export@@RINGDUMP_0.1'>
      <parameter type-id='type-id-13' name='path' filepath='export.c' line='340' column='1'/>
      <parameter type-id='type-id-13' name='format' filepath='export.c' line='340' column='1'/>
      <parameter type-id='type-id-13' name='folder' filepath='export.c' line='340' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='export.c' line='340' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='export.c' line='341' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='export.c' line='341' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='export.c' line='341' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='import_format.c' language='LANG_C11'>
    <function-decl name='rd_import_as' mangled-name='rd_import_as' filepath='import_format.c' line='55' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_import_as@@RINGDUMP_0.2'>
      <parameter type-id='type-id-13' name='folder' filepath='import_format.c' line='55' column='1'/>
      <parameter type-id='type-id-13' name='format' filepath='import_format.c' line='55' column='1'/>
      <parameter type-id='type-id-13' name='path' filepath='import_format.c' line='55' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='import_format.c' line='55' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='import_format.c' line='56' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='import_format.c' line='56' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='npy.c' language='LANG_C11'>
    <var-decl name='rd_npy_format' type-id='type-id-90' visibility='default' filepath='export.h' line='47' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='repro.c' language='LANG_C11'>
    <function-decl name='rd_repro' mangled-name='rd_repro' filepath='repro.c' line='175' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_repro@@RINGDUMP_0.2'>
      <parameter type-id='type-id-13' name='path' filepath='repro.c' line='175' column='1'/>
      <parameter type-id='type-id-13' name='folder' filepath='repro.c' line='175' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='repro.c' line='175' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='repro.c' line='175' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='repro.c' line='176' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='repro.c' line='176' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='safetensors.c' language='LANG_C11'>
    <var-decl name='rd_safetensors_format' type-id='type-id-90' visibility='default' filepath='export.h' line='47' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='cursor.c' language='LANG_C11'>
    <type-decl name='double' size-in-bits='64' id='type-id-116'/>
    <array-type-def dimensions='1' type-id='type-id-24' size-in-bits='1024' id='type-id-117'>
      <subrange length='16' type-id='type-id-4' id='type-id-118'/>
    </array-type-def>
    <class-decl name='rd_histogram' size-in-bits='18048' is-struct='yes' visibility='default' filepath='reader.h' line='95' column='1' id='type-id-119'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='largest' type-id='type-id-116' visibility='default' filepath='reader.h' line='96' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='first' type-id='type-id-11' visibility='default' filepath='reader.h' line='97' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='end' type-id='type-id-11' visibility='default' filepath='reader.h' line='97' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='counts' type-id='type-id-120' visibility='default' filepath='reader.h' line='98' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_record' size-in-bits='2176' is-struct='yes' visibility='default' filepath='reader.h' line='109' column='1' id='type-id-121'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='rank' type-id='type-id-11' visibility='default' filepath='reader.h' line='110' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='attempt' type-id='type-id-11' visibility='default' filepath='reader.h' line='110' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='step' type-id='type-id-24' visibility='default' filepath='reader.h' line='111' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='seq' type-id='type-id-22' visibility='default' filepath='reader.h' line='112' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='model' type-id='type-id-13' visibility='default' filepath='reader.h' line='113' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='op_type' type-id='type-id-13' visibility='default' filepath='reader.h' line='113' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='name' type-id='type-id-13' visibility='default' filepath='reader.h' line='113' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='kind' type-id='type-id-11' visibility='default' filepath='reader.h' line='114' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='index' type-id='type-id-11' visibility='default' filepath='reader.h' line='114' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='call' type-id='type-id-11' visibility='default' filepath='reader.h' line='114' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='480'>
        <var-decl name='flags' type-id='type-id-11' visibility='default' filepath='reader.h' line='115' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='tap_flags' type-id='type-id-11' visibility='default' filepath='reader.h' line='116' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='544'>
        <var-decl name='dtype' type-id='type-id-11' visibility='default' filepath='reader.h' line='117' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='ndim' type-id='type-id-11' visibility='default' filepath='reader.h' line='117' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='shape' type-id='type-id-117' visibility='default' filepath='reader.h' line='118' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1664'>
        <var-decl name='nbytes' type-id='type-id-22' visibility='default' filepath='reader.h' line='119' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1728'>
        <var-decl name='time_ns' type-id='type-id-22' visibility='default' filepath='reader.h' line='120' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1792'>
        <var-decl name='device' type-id='type-id-11' visibility='default' filepath='reader.h' line='121' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1824'>
        <var-decl name='device_index' type-id='type-id-11' visibility='default' filepath='reader.h' line='121' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1856'>
        <var-decl name='task_id' type-id='type-id-11' visibility='default' filepath='reader.h' line='121' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1888'>
        <var-decl name='stream_id' type-id='type-id-11' visibility='default' filepath='reader.h' line='121' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1920'>
        <var-decl name='attributes' type-id='type-id-13' visibility='default' filepath='reader.h' line='122' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1984'>
        <var-decl name='stats' type-id='type-id-122' visibility='default' filepath='reader.h' line='123' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2048'>
        <var-decl name='payload' type-id='type-id-11' visibility='default' filepath='reader.h' line='124' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2080'>
        <var-decl name='phase' type-id='type-id-11' visibility='default' filepath='reader.h' line='125' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2112'>
        <var-decl name='histogram' type-id='type-id-123' visibility='default' filepath='reader.h' line='127' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_stats' size-in-bits='704' is-struct='yes' visibility='default' filepath='reader.h' line='81' column='1' id='type-id-124'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='min' type-id='type-id-125' visibility='default' filepath='reader.h' line='82' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='max' type-id='type-id-125' visibility='default' filepath='reader.h' line='82' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='mean' type-id='type-id-116' visibility='default' filepath='reader.h' line='83' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='l2' type-id='type-id-116' visibility='default' filepath='reader.h' line='83' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='finite' type-id='type-id-22' visibility='default' filepath='reader.h' line='84' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='nan' type-id='type-id-22' visibility='default' filepath='reader.h' line='84' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='pos_inf' type-id='type-id-22' visibility='default' filepath='reader.h' line='84' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='neg_inf' type-id='type-id-22' visibility='default' filepath='reader.h' line='84' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='zeros' type-id='type-id-22' visibility='default' filepath='reader.h' line='84' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='hash' type-id='type-id-22' visibility='default' filepath='reader.h' line='85' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='numeric' type-id='type-id-11' visibility='default' filepath='reader.h' line='86' column='1'/>
      </data-member>
    </class-decl>
    <array-type-def dimensions='1' type-id='type-id-22' size-in-bits='17920' id='type-id-120'>
      <subrange length='280' type-id='type-id-4' id='type-id-126'/>
    </array-type-def>
    <union-decl name='rd_number' size-in-bits='64' visibility='default' filepath='reader.h' line='73' column='1' id='type-id-125'>
      <data-member access='public'>
        <var-decl name='f' type-id='type-id-116' visibility='default' filepath='reader.h' line='74' column='1'/>
      </data-member>
      <data-member access='public'>
        <var-decl name='i' type-id='type-id-24' visibility='default' filepath='reader.h' line='75' column='1'/>
      </data-member>
      <data-member access='public'>
        <var-decl name='u' type-id='type-id-22' visibility='default' filepath='reader.h' line='76' column='1'/>
      </data-member>
    </union-decl>
    <qualified-type-def type-id='type-id-119' const='yes' id='type-id-127'/>
    <pointer-type-def type-id='type-id-127' size-in-bits='64' id='type-id-123'/>
    <qualified-type-def type-id='type-id-121' const='yes' id='type-id-128'/>
    <pointer-type-def type-id='type-id-128' size-in-bits='64' id='type-id-129'/>
    <pointer-type-def type-id='type-id-129' size-in-bits='64' id='type-id-130'/>
    <qualified-type-def type-id='type-id-124' const='yes' id='type-id-131'/>
    <pointer-type-def type-id='type-id-131' size-in-bits='64' id='type-id-122'/>
    <pointer-type-def type-id='type-id-132' size-in-bits='64' id='type-id-133'/>
    <pointer-type-def type-id='type-id-133' size-in-bits='64' id='type-id-134'/>
    <pointer-type-def type-id='type-id-135' size-in-bits='64' id='type-id-136'/>
    <function-decl name='rd_cursor_next' mangled-name='rd_cursor_next' filepath='cursor.c' line='415' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_next@@RINGDUMP_0.1'>
      <parameter type-id='type-id-133' name='c' filepath='cursor.c' line='415' column='1'/>
      <parameter type-id='type-id-130' name='record' filepath='cursor.c' line='415' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='cursor.c' line='415' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_cursor_open' mangled-name='rd_cursor_open' filepath='cursor.c' line='440' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_open@@RINGDUMP_0.1'>
      <parameter type-id='type-id-134' name='cursor' filepath='cursor.c' line='440' column='1'/>
      <parameter type-id='type-id-136' name='run' filepath='cursor.c' line='440' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='cursor.c' line='440' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='cursor.c' line='440' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_cursor_close' mangled-name='rd_cursor_close' filepath='cursor.c' line='471' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_close@@RINGDUMP_0.1'>
      <parameter type-id='type-id-133' name='c' filepath='cursor.c' line='471' column='1'/>
      <return type-id='type-id-35'/>
    </function-decl>
    <class-decl name='rd_run' is-struct='yes' visibility='default' filepath='run.h' line='49' column='1' is-declaration-only='yes' id='type-id-135'/>
    <class-decl name='rd_cursor' is-struct='yes' visibility='default' filepath='run.h' line='264' column='1' is-declaration-only='yes' id='type-id-132'/>
  </abi-instr>
  <abi-instr address-size='64' path='events.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-51' size-in-bits='64' id='type-id-137'/>
    <pointer-type-def type-id='type-id-21' size-in-bits='64' id='type-id-138'/>
    <function-decl name='rd_run_attachment' mangled-name='rd_run_attachment' filepath='events.c' line='148' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_attachment@@RINGDUMP_0.1'>
      <parameter type-id='type-id-136' name='run' filepath='events.c' line='148' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='events.c' line='148' column='1'/>
      <parameter type-id='type-id-13' name='name' filepath='events.c' line='148' column='1'/>
      <parameter type-id='type-id-138' name='data' filepath='events.c' line='148' column='1'/>
      <parameter type-id='type-id-137' name='nbytes' filepath='events.c' line='148' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='events.c' line='149' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='explain.c' language='LANG_C11'>
    <function-decl name='rd_run_explain' mangled-name='rd_run_explain' filepath='explain.c' line='148' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_explain@@RINGDUMP_0.1'>
      <parameter type-id='type-id-136' name='run' filepath='explain.c' line='148' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='explain.c' line='148' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='explain.c' line='148' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='json.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-139' size-in-bits='64' id='type-id-140'/>
    <function-decl name='rd_cursor_json' mangled-name='rd_cursor_json' filepath='json.c' line='196' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_json@@RINGDUMP_0.1'>
      <parameter type-id='type-id-133' name='c' filepath='json.c' line='196' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='json.c' line='196' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='json.c' line='196' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_run_events' mangled-name='rd_run_events' filepath='json.c' line='282' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_events@@RINGDUMP_0.1'>
      <parameter type-id='type-id-136' name='run' filepath='json.c' line='282' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='json.c' line='282' column='1'/>
      <parameter type-id='type-id-140' name='each' filepath='json.c' line='282' column='1'/>
      <parameter type-id='type-id-21' name='arg' filepath='json.c' line='283' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='json.c' line='283' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-139'>
      <parameter type-id='type-id-13'/>
      <parameter type-id='type-id-21'/>
      <return type-id='type-id-17'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='last_step.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-24' size-in-bits='64' id='type-id-141'/>
    <function-decl name='rd_run_last_step' mangled-name='rd_run_last_step' filepath='last_step.c' line='35' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_last_step@@RINGDUMP_0.2'>
      <parameter type-id='type-id-136' name='run' filepath='last_step.c' line='35' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='last_step.c' line='35' column='1'/>
      <parameter type-id='type-id-141' name='step' filepath='last_step.c' line='35' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='last_step.c' line='35' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='payload.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='320' id='type-id-142'>
      <subrange length='5' type-id='type-id-4' id='type-id-143'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='infinite' id='type-id-144'>
      <subrange length='infinite' id='type-id-145'/>
    </array-type-def>
    <var-decl name='rd_payload_reasons' type-id='type-id-144' visibility='default' filepath='run.h' line='243' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='recover.c' language='LANG_C11'>
    <function-decl name='rd_recover' mangled-name='rd_recover' filepath='recover.c' line='294' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_recover@@RINGDUMP_0.1'>
      <parameter type-id='type-id-13' name='path' filepath='recover.c' line='294' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='recover.c' line='294' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='recover.c' line='294' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='run.c' language='LANG_C11'>
    <class-decl name='rd_status' size-in-bits='576' is-struct='yes' visibility='default' filepath='reader.h' line='21' column='1' id='type-id-146'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='records' type-id='type-id-22' visibility='default' filepath='reader.h' line='22' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='dropped' type-id='type-id-22' visibility='default' filepath='reader.h' line='23' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='skipped' type-id='type-id-22' visibility='default' filepath='reader.h' line='24' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='first_step' type-id='type-id-24' visibility='default' filepath='reader.h' line='25' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='last_step' type-id='type-id-24' visibility='default' filepath='reader.h' line='25' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='ranks' type-id='type-id-11' visibility='default' filepath='reader.h' line='26' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='missing_ranks' type-id='type-id-11' visibility='default' filepath='reader.h' line='27' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='live_ranks' type-id='type-id-11' visibility='default' filepath='reader.h' line='28' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='cut_attempts' type-id='type-id-11' visibility='default' filepath='reader.h' line='29' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='damaged_files' type-id='type-id-11' visibility='default' filepath='reader.h' line='30' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='480'>
        <var-decl name='evicted_files' type-id='type-id-11' visibility='default' filepath='reader.h' line='31' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='complete' type-id='type-id-11' visibility='default' filepath='reader.h' line='32' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='544'>
        <var-decl name='replaced_gaps' type-id='type-id-11' visibility='default' filepath='reader.h' line='33' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-135' const='yes' id='type-id-147'/>
    <pointer-type-def type-id='type-id-147' size-in-bits='64' id='type-id-148'/>
    <qualified-type-def type-id='type-id-146' const='yes' id='type-id-149'/>
    <pointer-type-def type-id='type-id-149' size-in-bits='64' id='type-id-150'/>
    <pointer-type-def type-id='type-id-136' size-in-bits='64' id='type-id-151'/>
    <function-decl name='rd_run_open' mangled-name='rd_run_open' filepath='run.c' line='266' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_open@@RINGDUMP_0.1'>
      <parameter type-id='type-id-151' name='run' filepath='run.c' line='266' column='1'/>
      <parameter type-id='type-id-13' name='path' filepath='run.c' line='266' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='run.c' line='266' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_run_refresh' mangled-name='rd_run_refresh' filepath='run.c' line='281' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_refresh@@RINGDUMP_0.1'>
      <parameter type-id='type-id-136' name='run' filepath='run.c' line='281' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='run.c' line='281' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_run_close' mangled-name='rd_run_close' filepath='run.c' line='312' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_close@@RINGDUMP_0.1'>
      <parameter type-id='type-id-136' name='run' filepath='run.c' line='312' column='1'/>
      <return type-id='type-id-35'/>
    </function-decl>
    <function-decl name='rd_run_status' mangled-name='rd_run_status' filepath='run.c' line='324' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_status@@RINGDUMP_0.1'>
      <parameter type-id='type-id-148' name='run' filepath='run.c' line='324' column='1'/>
      <return type-id='type-id-150'/>
    </function-decl>
    <function-decl name='rd_run_file_mode' mangled-name='rd_run_file_mode' filepath='run.c' line='329' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_file_mode@@RINGDUMP_0.3'>
      <parameter type-id='type-id-148' name='run' filepath='run.c' line='329' column='1'/>
      <return type-id='type-id-11'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='values.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-125' size-in-bits='64' id='type-id-152'/>
    <function-decl name='rd_cursor_read' mangled-name='rd_cursor_read' filepath='values.c' line='63' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_read@@RINGDUMP_0.1'>
      <parameter type-id='type-id-133' name='c' filepath='values.c' line='63' column='1'/>
      <parameter type-id='type-id-22' name='offset' filepath='values.c' line='63' column='1'/>
      <parameter type-id='type-id-21' name='buffer' filepath='values.c' line='63' column='1'/>
      <parameter type-id='type-id-51' name='nbytes' filepath='values.c' line='63' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='values.c' line='63' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_cursor_values' mangled-name='rd_cursor_values' filepath='values.c' line='87' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_values@@RINGDUMP_0.1'>
      <parameter type-id='type-id-133' name='c' filepath='values.c' line='87' column='1'/>
      <parameter type-id='type-id-22' name='first' filepath='values.c' line='87' column='1'/>
      <parameter type-id='type-id-152' name='values' filepath='values.c' line='87' column='1'/>
      <parameter type-id='type-id-51' name='count' filepath='values.c' line='87' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='values.c' line='87' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='facts.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='448' id='type-id-153'>
      <subrange length='7' type-id='type-id-4' id='type-id-154'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-155' const='yes' id='type-id-156'/>
    <class-decl name='rd_facts' is-struct='yes' visibility='default' filepath='facts.h' line='108' column='1' is-declaration-only='yes' id='type-id-155'/>
    <var-decl name='rd_no_facts' type-id='type-id-156' visibility='default' filepath='facts.h' line='162' column='1'/>
    <var-decl name='rd_role_names' type-id='type-id-153' visibility='default' filepath='facts.h' line='163' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='precision.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-157' id='type-id-158'>
      <subrange length='14' type-id='type-id-4' id='type-id-159'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-160' const='yes' id='type-id-157'/>
    <class-decl name='rd_precision_info' is-struct='yes' visibility='default' filepath='precision.h' line='27' column='1' is-declaration-only='yes' id='type-id-160'/>
    <var-decl name='rd_precisions' type-id='type-id-158' visibility='default' filepath='precision.h' line='33' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='acl.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='512' id='type-id-161'>
      <subrange length='8' type-id='type-id-4' id='type-id-162'/>
    </array-type-def>
    <var-decl name='rd_acl_stat_names' type-id='type-id-144' visibility='default' filepath='acl.h' line='11' column='1'/>
    <var-decl name='rd_scene_names' type-id='type-id-144' visibility='default' filepath='acl.h' line='11' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='config.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-69' size-in-bits='64' id='type-id-163'/>
    <pointer-type-def type-id='type-id-163' size-in-bits='64' id='type-id-164'/>
    <pointer-type-def type-id='type-id-165' size-in-bits='64' id='type-id-166'/>
    <function-decl name='rd_config_parse' mangled-name='rd_config_parse' filepath='config.c' line='210' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_parse@@RINGDUMP_0.1'>
      <parameter type-id='type-id-163' name='config' filepath='config.c' line='210' column='1'/>
      <parameter type-id='type-id-13' name='json' filepath='config.c' line='210' column='1'/>
      <parameter type-id='type-id-51' name='nbytes' filepath='config.c' line='210' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='config.c' line='210' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_config_load' mangled-name='rd_config_load' filepath='config.c' line='236' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_load@@RINGDUMP_0.1'>
      <parameter type-id='type-id-163' name='config' filepath='config.c' line='236' column='1'/>
      <parameter type-id='type-id-13' name='path' filepath='config.c' line='236' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='config.c' line='236' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_config_set' mangled-name='rd_config_set' filepath='config.c' line='326' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_set@@RINGDUMP_0.1'>
      <parameter type-id='type-id-163' name='config' filepath='config.c' line='326' column='1'/>
      <parameter type-id='type-id-13' name='option' filepath='config.c' line='326' column='1'/>
      <parameter type-id='type-id-13' name='value' filepath='config.c' line='326' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='config.c' line='326' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_config_on_warning' mangled-name='rd_config_on_warning' filepath='config.c' line='347' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_on_warning@@RINGDUMP_0.1'>
      <parameter type-id='type-id-163' name='config' filepath='config.c' line='347' column='1'/>
      <parameter type-id='type-id-166' name='warn' filepath='config.c' line='347' column='1'/>
      <parameter type-id='type-id-21' name='arg' filepath='config.c' line='347' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='config.c' line='348' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_config_ignore_environment' mangled-name='rd_config_ignore_environment' filepath='config.c' line='357' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_ignore_environment@@RINGDUMP_0.3'>
      <parameter type-id='type-id-163' name='config' filepath='config.c' line='357' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='config.c' line='357' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_config_create' mangled-name='rd_config_create' filepath='config.c' line='382' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_create@@RINGDUMP_0.1'>
      <parameter type-id='type-id-164' name='config' filepath='config.c' line='382' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='config.c' line='382' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_config_destroy' mangled-name='rd_config_destroy' filepath='config.c' line='457' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_destroy@@RINGDUMP_0.1'>
      <parameter type-id='type-id-163' name='config' filepath='config.c' line='457' column='1'/>
      <return type-id='type-id-35'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-165'>
      <parameter type-id='type-id-13'/>
      <parameter type-id='type-id-21'/>
      <return type-id='type-id-35'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='describe.c' language='LANG_C11'>
    <function-decl name='rd_config_describe' mangled-name='rd_config_describe' filepath='describe.c' line='261' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_describe@@RINGDUMP_0.1'>
      <parameter type-id='type-id-71' name='config' filepath='describe.c' line='261' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='describe.c' line='261' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='describe.c' line='261' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='options.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-2' size-in-bits='256' id='type-id-167'>
      <subrange length='4' type-id='type-id-4' id='type-id-168'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-169' id='type-id-170'>
      <subrange length='40' type-id='type-id-4' id='type-id-171'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-169' size-in-bits='infinite' id='type-id-172'>
      <subrange length='infinite' id='type-id-145'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-173' const='yes' id='type-id-169'/>
    <var-decl name='rd_trigger_signal_names' type-id='type-id-144' visibility='default' filepath='options.h' line='17' column='1'/>
    <var-decl name='rd_trigger_stat_names' type-id='type-id-144' visibility='default' filepath='options.h' line='17' column='1'/>
    <class-decl name='rd_option' is-struct='yes' visibility='default' filepath='options.h' line='38' column='1' is-declaration-only='yes' id='type-id-173'/>
    <var-decl name='rd_options' type-id='type-id-172' visibility='default' filepath='options.h' line='49' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='check.c' language='LANG_C11'>
    <function-decl name='rd_check' mangled-name='rd_check' filepath='check.c' line='494' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_check@@RINGDUMP_0.2'>
      <parameter type-id='type-id-13' name='path' filepath='check.c' line='494' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='check.c' line='494' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='check.c' line='494' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='check.c' line='494' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='check.c' line='495' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='diff.c' language='LANG_C11'>
    <class-decl name='rd_diff_options' size-in-bits='384' is-struct='yes' visibility='default' filepath='reader.h' line='207' column='1' id='type-id-174'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-11' visibility='default' filepath='reader.h' line='208' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-11' visibility='default' filepath='reader.h' line='209' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='noise' type-id='type-id-13' visibility='default' filepath='reader.h' line='210' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='names' type-id='type-id-13' visibility='default' filepath='reader.h' line='211' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='tolerance' type-id='type-id-116' visibility='default' filepath='reader.h' line='212' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='save_names' type-id='type-id-13' visibility='default' filepath='reader.h' line='213' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='precision' type-id='type-id-13' visibility='default' filepath='reader.h' line='214' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-174' const='yes' id='type-id-175'/>
    <pointer-type-def type-id='type-id-175' size-in-bits='64' id='type-id-176'/>
    <function-decl name='rd_diff' mangled-name='rd_diff' filepath='diff.c' line='146' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_diff@@RINGDUMP_0.1'>
      <parameter type-id='type-id-13' name='a' filepath='diff.c' line='146' column='1'/>
      <parameter type-id='type-id-13' name='b' filepath='diff.c' line='146' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='diff.c' line='146' column='1'/>
      <parameter type-id='type-id-176' name='given' filepath='diff.c' line='146' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='diff.c' line='147' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='diff.c' line='147' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='diff.c' line='147' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='histograms.c' language='LANG_C11'>
    <function-decl name='rd_histograms' mangled-name='rd_histograms' filepath='histograms.c' line='75' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_histograms@@RINGDUMP_0.3'>
      <parameter type-id='type-id-13' name='path' filepath='histograms.c' line='75' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='histograms.c' line='75' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='histograms.c' line='75' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='histograms.c' line='75' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='histograms.c' line='76' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='info.c' language='LANG_C11'>
    <function-decl name='rd_info' mangled-name='rd_info' filepath='info.c' line='221' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_info@@RINGDUMP_0.2'>
      <parameter type-id='type-id-13' name='path' filepath='info.c' line='221' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='info.c' line='221' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='info.c' line='221' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='info.c' line='221' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='info.c' line='222' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='nan.c' language='LANG_C11'>
    <function-decl name='rd_nan' mangled-name='rd_nan' filepath='nan.c' line='260' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_nan@@RINGDUMP_0.1'>
      <parameter type-id='type-id-13' name='path' filepath='nan.c' line='260' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='nan.c' line='260' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='nan.c' line='260' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='nan.c' line='260' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='nan.c' line='261' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_nan_strict' mangled-name='rd_nan_strict' filepath='nan.c' line='266' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_nan_strict@@RINGDUMP_0.2'>
      <parameter type-id='type-id-13' name='path' filepath='nan.c' line='266' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='nan.c' line='266' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='nan.c' line='266' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='nan.c' line='266' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='nan.c' line='267' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='report.c' language='LANG_C11'>
    <function-decl name='rd_report' mangled-name='rd_report' filepath='report.c' line='87' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_report@@RINGDUMP_0.1'>
      <parameter type-id='type-id-13' name='a' filepath='report.c' line='87' column='1'/>
      <parameter type-id='type-id-13' name='b' filepath='report.c' line='87' column='1'/>
      <parameter type-id='type-id-13' name='page' filepath='report.c' line='87' column='1'/>
      <parameter type-id='type-id-113' name='filter' filepath='report.c' line='87' column='1'/>
      <parameter type-id='type-id-176' name='given' filepath='report.c' line='88' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='report.c' line='88' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='report.c' line='88' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='report.c' line='89' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='verify.c' language='LANG_C11'>
    <function-decl name='rd_verify' mangled-name='rd_verify' filepath='verify.c' line='10' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_verify@@RINGDUMP_0.1'>
      <parameter type-id='type-id-13' name='path' filepath='verify.c' line='10' column='1'/>
      <parameter type-id='type-id-101' name='progress' filepath='verify.c' line='10' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='verify.c' line='10' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='verify.c' line='10' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='fit.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-177' id='type-id-178'>
      <subrange length='3' type-id='type-id-4' id='type-id-179'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-180' const='yes' id='type-id-177'/>
    <class-decl name='rd_narrow_format' is-struct='yes' visibility='default' filepath='fit.h' line='9' column='1' is-declaration-only='yes' id='type-id-180'/>
    <var-decl name='rd_narrow_formats' type-id='type-id-178' visibility='default' filepath='fit.h' line='16' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='stats.c' language='LANG_C11'>
    <var-decl name='rd_no_stats' type-id='type-id-131' visibility='default' filepath='stats.h' line='31' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='doctor.c' language='LANG_C11'>
    <function-decl name='rd_doctor' mangled-name='rd_doctor' filepath='doctor.c' line='128' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_doctor@@RINGDUMP_0.1'>
      <parameter type-id='type-id-13' name='folder' filepath='doctor.c' line='128' column='1'/>
      <parameter type-id='type-id-99' name='json' filepath='doctor.c' line='128' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='doctor.c' line='128' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='file.c' language='LANG_C11'>
    <class-decl name='rd_buffer' size-in-bits='384' is-struct='yes' visibility='default' filepath='file.h' line='16' column='1' id='type-id-181'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-11' visibility='default' filepath='file.h' line='17' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-11' visibility='default' filepath='file.h' line='18' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='data' type-id='type-id-21' visibility='default' filepath='file.h' line='19' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='offset_bytes' type-id='type-id-22' visibility='default' filepath='file.h' line='20' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='nbytes' type-id='type-id-22' visibility='default' filepath='file.h' line='21' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='device' type-id='type-id-11' visibility='default' filepath='file.h' line='22' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='device_index' type-id='type-id-11' visibility='default' filepath='file.h' line='23' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='stream' type-id='type-id-21' visibility='default' filepath='file.h' line='24' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-181' const='yes' id='type-id-182'/>
    <pointer-type-def type-id='type-id-182' size-in-bits='64' id='type-id-183'/>
    <pointer-type-def type-id='type-id-184' size-in-bits='64' id='type-id-185'/>
    <pointer-type-def type-id='type-id-185' size-in-bits='64' id='type-id-186'/>
    <class-decl name='rd_file' is-struct='yes' visibility='default' filepath='file.c' line='21' column='1' is-declaration-only='yes' id='type-id-184'/>
    <function-decl name='rd_file_open' mangled-name='rd_file_open' filepath='file.c' line='216' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_file_open@@RINGDUMP_0.1'>
      <parameter type-id='type-id-186' name='file' filepath='file.c' line='216' column='1'/>
      <parameter type-id='type-id-13' name='path' filepath='file.c' line='216' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='file.c' line='216' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_file_dump' mangled-name='rd_file_dump' filepath='file.c' line='221' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_file_dump@@RINGDUMP_0.1'>
      <parameter type-id='type-id-185' name='f' filepath='file.c' line='221' column='1'/>
      <parameter type-id='type-id-183' name='given' filepath='file.c' line='221' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='file.c' line='221' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_file_close' mangled-name='rd_file_close' filepath='file.c' line='255' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_file_close@@RINGDUMP_0.1'>
      <parameter type-id='type-id-186' name='file' filepath='file.c' line='255' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='file.c' line='255' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_file_write' mangled-name='rd_file_write' filepath='file.c' line='265' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_file_write@@RINGDUMP_0.1'>
      <parameter type-id='type-id-13' name='path' filepath='file.c' line='265' column='1'/>
      <parameter type-id='type-id-183' name='given' filepath='file.c' line='265' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='file.c' line='265' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
    <function-decl name='rd_file_write_text' mangled-name='rd_file_write_text' filepath='file.c' line='283' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_file_write_text@@RINGDUMP_0.1'>
      <parameter type-id='type-id-13' name='path' filepath='file.c' line='283' column='1'/>
      <parameter type-id='type-id-13' name='text' filepath='file.c' line='283' column='1'/>
      <parameter type-id='type-id-30' name='err' filepath='file.c' line='283' column='1'/>
      <return type-id='type-id-17'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='intake.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-12' size-in-bits='144' id='type-id-187'>
      <subrange length='18' type-id='type-id-4' id='type-id-5'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-12' size-in-bits='152' id='type-id-188'>
      <subrange length='19' type-id='type-id-4' id='type-id-47'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-12' size-in-bits='infinite' id='type-id-189'>
      <subrange length='infinite' id='type-id-145'/>
    </array-type-def>
    <var-decl name='rd_loss_to_device' type-id='type-id-189' visibility='default' filepath='intake.h' line='13' column='1'/>
    <var-decl name='rd_loss_to_failure' type-id='type-id-189' visibility='default' filepath='intake.h' line='14' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='ascend.pb-c.c' language='LANG_C11'>
    <enum-decl name='ProtobufCLabel' naming-typedef-id='type-id-190' filepath='protobuf-c.h' line='278' column='1' id='type-id-191'>
      <underlying-type type-id='type-id-192'/>
      <enumerator name='PROTOBUF_C_LABEL_REQUIRED' value='0'/>
      <enumerator name='PROTOBUF_C_LABEL_OPTIONAL' value='1'/>
      <enumerator name='PROTOBUF_C_LABEL_REPEATED' value='2'/>
      <enumerator name='PROTOBUF_C_LABEL_NONE' value='3'/>
    </enum-decl>
    <enum-decl name='ProtobufCType' naming-typedef-id='type-id-193' filepath='protobuf-c.h' line='310' column='1' id='type-id-194'>
      <underlying-type type-id='type-id-192'/>
      <enumerator name='PROTOBUF_C_TYPE_INT32' value='0'/>
      <enumerator name='PROTOBUF_C_TYPE_SINT32' value='1'/>
      <enumerator name='PROTOBUF_C_TYPE_SFIXED32' value='2'/>
      <enumerator name='PROTOBUF_C_TYPE_INT64' value='3'/>
      <enumerator name='PROTOBUF_C_TYPE_SINT64' value='4'/>
      <enumerator name='PROTOBUF_C_TYPE_SFIXED64' value='5'/>
      <enumerator name='PROTOBUF_C_TYPE_UINT32' value='6'/>
      <enumerator name='PROTOBUF_C_TYPE_FIXED32' value='7'/>
      <enumerator name='PROTOBUF_C_TYPE_UINT64' value='8'/>
      <enumerator name='PROTOBUF_C_TYPE_FIXED64' value='9'/>
      <enumerator name='PROTOBUF_C_TYPE_FLOAT' value='10'/>
      <enumerator name='PROTOBUF_C_TYPE_DOUBLE' value='11'/>
      <enumerator name='PROTOBUF_C_TYPE_BOOL' value='12'/>
      <enumerator name='PROTOBUF_C_TYPE_ENUM' value='13'/>
      <enumerator name='PROTOBUF_C_TYPE_STRING' value='14'/>
      <enumerator name='PROTOBUF_C_TYPE_BYTES' value='15'/>
      <enumerator name='PROTOBUF_C_TYPE_MESSAGE' value='16'/>
    </enum-decl>
    <enum-decl name='ProtobufCWireType' naming-typedef-id='type-id-195' filepath='protobuf-c.h' line='338' column='1' id='type-id-196'>
      <underlying-type type-id='type-id-192'/>
      <enumerator name='PROTOBUF_C_WIRE_TYPE_VARINT' value='0'/>
      <enumerator name='PROTOBUF_C_WIRE_TYPE_64BIT' value='1'/>
      <enumerator name='PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED' value='2'/>
      <enumerator name='PROTOBUF_C_WIRE_TYPE_32BIT' value='5'/>
    </enum-decl>
    <class-decl name='ProtobufCFieldDescriptor' size-in-bits='576' is-struct='yes' visibility='default' filepath='protobuf-c.h' line='564' column='1' id='type-id-197'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='type-id-13' visibility='default' filepath='protobuf-c.h' line='566' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='id' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='569' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='label' type-id='type-id-190' visibility='default' filepath='protobuf-c.h' line='572' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='type' type-id='type-id-193' visibility='default' filepath='protobuf-c.h' line='575' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='quantifier_offset' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='582' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='offset' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='588' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='descriptor' type-id='type-id-21' visibility='default' filepath='protobuf-c.h' line='601' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='default_value' type-id='type-id-21' visibility='default' filepath='protobuf-c.h' line='604' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='flags' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='610' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='reserved_flags' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='613' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='reserved2' type-id='type-id-21' visibility='default' filepath='protobuf-c.h' line='615' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='reserved3' type-id='type-id-21' visibility='default' filepath='protobuf-c.h' line='617' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='ProtobufCIntRange' size-in-bits='64' is-struct='yes' visibility='default' filepath='protobuf-c.h' line='628' column='1' id='type-id-198'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='start_value' type-id='type-id-17' visibility='default' filepath='protobuf-c.h' line='629' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='orig_index' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='630' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='ProtobufCMessage' size-in-bits='192' is-struct='yes' visibility='default' filepath='protobuf-c.h' line='653' column='1' id='type-id-199'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='descriptor' type-id='type-id-200' visibility='default' filepath='protobuf-c.h' line='655' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='n_unknown_fields' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='657' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='unknown_fields' type-id='type-id-201' visibility='default' filepath='protobuf-c.h' line='659' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='ProtobufCMessageDescriptor' size-in-bits='960' is-struct='yes' visibility='default' filepath='protobuf-c.h' line='665' column='1' id='type-id-202'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='magic' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='667' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='type-id-13' visibility='default' filepath='protobuf-c.h' line='670' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='short_name' type-id='type-id-13' visibility='default' filepath='protobuf-c.h' line='672' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='c_name' type-id='type-id-13' visibility='default' filepath='protobuf-c.h' line='674' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='package_name' type-id='type-id-13' visibility='default' filepath='protobuf-c.h' line='676' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='sizeof_message' type-id='type-id-51' visibility='default' filepath='protobuf-c.h' line='682' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='n_fields' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='685' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='fields' type-id='type-id-203' visibility='default' filepath='protobuf-c.h' line='687' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='fields_sorted_by_name' type-id='type-id-204' visibility='default' filepath='protobuf-c.h' line='689' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='n_field_ranges' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='692' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='field_ranges' type-id='type-id-205' visibility='default' filepath='protobuf-c.h' line='694' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='message_init' type-id='type-id-206' visibility='default' filepath='protobuf-c.h' line='697' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='reserved1' type-id='type-id-21' visibility='default' filepath='protobuf-c.h' line='700' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='reserved2' type-id='type-id-21' visibility='default' filepath='protobuf-c.h' line='702' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='reserved3' type-id='type-id-21' visibility='default' filepath='protobuf-c.h' line='704' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='ProtobufCMessageUnknownField' size-in-bits='192' is-struct='yes' visibility='default' filepath='protobuf-c.h' line='710' column='1' id='type-id-207'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='tag' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='712' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='wire_type' type-id='type-id-195' visibility='default' filepath='protobuf-c.h' line='714' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='len' type-id='type-id-51' visibility='default' filepath='protobuf-c.h' line='716' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='data' type-id='type-id-208' visibility='default' filepath='protobuf-c.h' line='718' column='1'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ProtobufCFieldDescriptor' type-id='type-id-197' filepath='protobuf-c.h' line='369' column='1' id='type-id-209'/>
    <typedef-decl name='ProtobufCIntRange' type-id='type-id-198' filepath='protobuf-c.h' line='370' column='1' id='type-id-210'/>
    <typedef-decl name='ProtobufCLabel' type-id='type-id-191' filepath='protobuf-c.h' line='300' column='1' id='type-id-190'/>
    <typedef-decl name='ProtobufCMessage' type-id='type-id-199' filepath='protobuf-c.h' line='371' column='1' id='type-id-211'/>
    <typedef-decl name='ProtobufCMessageDescriptor' type-id='type-id-202' filepath='protobuf-c.h' line='372' column='1' id='type-id-212'/>
    <typedef-decl name='ProtobufCMessageInit' type-id='type-id-213' filepath='protobuf-c.h' line='382' column='1' id='type-id-206'/>
    <typedef-decl name='ProtobufCMessageUnknownField' type-id='type-id-207' filepath='protobuf-c.h' line='373' column='1' id='type-id-214'/>
    <typedef-decl name='ProtobufCType' type-id='type-id-194' filepath='protobuf-c.h' line='328' column='1' id='type-id-193'/>
    <typedef-decl name='ProtobufCWireType' type-id='type-id-196' filepath='protobuf-c.h' line='344' column='1' id='type-id-195'/>
    <typedef-decl name='__uint8_t' type-id='type-id-215' filepath='types.h' line='38' column='1' id='type-id-216'/>
    <typedef-decl name='uint8_t' type-id='type-id-216' filepath='stdint-uintn.h' line='24' column='1' id='type-id-217'/>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='type-id-192'/>
    <type-decl name='unsigned char' size-in-bits='8' id='type-id-215'/>
    <pointer-type-def type-id='type-id-211' size-in-bits='64' id='type-id-218'/>
    <pointer-type-def type-id='type-id-214' size-in-bits='64' id='type-id-201'/>
    <qualified-type-def type-id='type-id-209' const='yes' id='type-id-219'/>
    <pointer-type-def type-id='type-id-219' size-in-bits='64' id='type-id-203'/>
    <qualified-type-def type-id='type-id-210' const='yes' id='type-id-220'/>
    <pointer-type-def type-id='type-id-220' size-in-bits='64' id='type-id-205'/>
    <qualified-type-def type-id='type-id-212' const='yes' id='type-id-221'/>
    <pointer-type-def type-id='type-id-221' size-in-bits='64' id='type-id-200'/>
    <qualified-type-def type-id='type-id-9' const='yes' id='type-id-222'/>
    <pointer-type-def type-id='type-id-222' size-in-bits='64' id='type-id-204'/>
    <pointer-type-def type-id='type-id-217' size-in-bits='64' id='type-id-208'/>
    <pointer-type-def type-id='type-id-223' size-in-bits='64' id='type-id-213'/>
    <var-decl name='rd__shape__descriptor' type-id='type-id-221' visibility='default' filepath='ascend.pb-c.h' line='217' column='1'/>
    <var-decl name='rd__output__descriptor' type-id='type-id-221' visibility='default' filepath='ascend.pb-c.h' line='218' column='1'/>
    <var-decl name='rd__input__descriptor' type-id='type-id-221' visibility='default' filepath='ascend.pb-c.h' line='219' column='1'/>
    <var-decl name='rd__scratch__descriptor' type-id='type-id-221' visibility='default' filepath='ascend.pb-c.h' line='220' column='1'/>
    <var-decl name='rd__header__descriptor' type-id='type-id-221' visibility='default' filepath='ascend.pb-c.h' line='221' column='1'/>
    <function-type size-in-bits='64' id='type-id-223'>
      <parameter type-id='type-id-218'/>
      <return type-id='type-id-35'/>
    </function-type>
  </abi-instr>
</abi-corpus>
