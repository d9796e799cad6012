<abi-corpus version='2.1' architecture='elf-amd-x86_64' soname='libringdump.so.0'>
  <elf-function-symbols>
    <elf-symbol name='rd_armed' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_attach' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_attributes_get' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_await_triggers' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_check' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_close' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_create' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_describe' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_config_destroy' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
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
    <elf-symbol name='rd_graph_replayed' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_import' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_import_as' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_info' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_kind_name' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_nan' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_nan_strict' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_on_wait' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_op_get' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_open' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_prepare_device' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_reconfigure' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_recover' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_report' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_repro' version='RINGDUMP_0.2' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_attachment' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_close' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_events' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='rd_run_explain' version='RINGDUMP_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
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
  <abi-instr address-size='64' path='ascend.pb-c.c' language='LANG_C11'>
    <enum-decl name='ProtobufCLabel' naming-typedef-id='type-id-1' filepath='protobuf-c.h' line='278' column='1' id='type-id-2'>
      <underlying-type type-id='type-id-3'/>
      <enumerator name='PROTOBUF_C_LABEL_REQUIRED' value='0'/>
      <enumerator name='PROTOBUF_C_LABEL_OPTIONAL' value='1'/>
      <enumerator name='PROTOBUF_C_LABEL_REPEATED' value='2'/>
      <enumerator name='PROTOBUF_C_LABEL_NONE' value='3'/>
    </enum-decl>
    <enum-decl name='ProtobufCType' naming-typedef-id='type-id-4' filepath='protobuf-c.h' line='310' column='1' id='type-id-5'>
      <underlying-type type-id='type-id-3'/>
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
    <enum-decl name='ProtobufCWireType' naming-typedef-id='type-id-6' filepath='protobuf-c.h' line='338' column='1' id='type-id-7'>
      <underlying-type type-id='type-id-3'/>
      <enumerator name='PROTOBUF_C_WIRE_TYPE_VARINT' value='0'/>
      <enumerator name='PROTOBUF_C_WIRE_TYPE_64BIT' value='1'/>
      <enumerator name='PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED' value='2'/>
      <enumerator name='PROTOBUF_C_WIRE_TYPE_32BIT' value='5'/>
    </enum-decl>
    <class-decl name='ProtobufCFieldDescriptor' size-in-bits='576' is-struct='yes' visibility='default' filepath='protobuf-c.h' line='564' column='1' id='type-id-8'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='566' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='id' type-id='type-id-10' visibility='default' filepath='protobuf-c.h' line='569' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='label' type-id='type-id-1' visibility='default' filepath='protobuf-c.h' line='572' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='type' type-id='type-id-4' visibility='default' filepath='protobuf-c.h' line='575' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='quantifier_offset' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='582' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='offset' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='588' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='descriptor' type-id='type-id-12' visibility='default' filepath='protobuf-c.h' line='601' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='default_value' type-id='type-id-12' visibility='default' filepath='protobuf-c.h' line='604' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='flags' type-id='type-id-10' visibility='default' filepath='protobuf-c.h' line='610' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='reserved_flags' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='613' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='reserved2' type-id='type-id-12' visibility='default' filepath='protobuf-c.h' line='615' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='reserved3' type-id='type-id-12' visibility='default' filepath='protobuf-c.h' line='617' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='ProtobufCIntRange' size-in-bits='64' is-struct='yes' visibility='default' filepath='protobuf-c.h' line='628' column='1' id='type-id-13'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='start_value' type-id='type-id-14' visibility='default' filepath='protobuf-c.h' line='629' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='orig_index' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='630' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='ProtobufCMessage' size-in-bits='192' is-struct='yes' visibility='default' filepath='protobuf-c.h' line='653' column='1' id='type-id-15'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='descriptor' type-id='type-id-16' visibility='default' filepath='protobuf-c.h' line='655' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='n_unknown_fields' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='657' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='unknown_fields' type-id='type-id-17' visibility='default' filepath='protobuf-c.h' line='659' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='ProtobufCMessageDescriptor' size-in-bits='960' is-struct='yes' visibility='default' filepath='protobuf-c.h' line='665' column='1' id='type-id-18'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='magic' type-id='type-id-10' visibility='default' filepath='protobuf-c.h' line='667' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='670' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='short_name' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='672' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='c_name' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='674' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='package_name' type-id='type-id-9' visibility='default' filepath='protobuf-c.h' line='676' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='sizeof_message' type-id='type-id-19' visibility='default' filepath='protobuf-c.h' line='682' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='n_fields' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='685' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='fields' type-id='type-id-20' visibility='default' filepath='protobuf-c.h' line='687' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='fields_sorted_by_name' type-id='type-id-21' visibility='default' filepath='protobuf-c.h' line='689' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='n_field_ranges' type-id='type-id-11' visibility='default' filepath='protobuf-c.h' line='692' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='field_ranges' type-id='type-id-22' visibility='default' filepath='protobuf-c.h' line='694' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='message_init' type-id='type-id-23' visibility='default' filepath='protobuf-c.h' line='697' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='reserved1' type-id='type-id-12' visibility='default' filepath='protobuf-c.h' line='700' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='reserved2' type-id='type-id-12' visibility='default' filepath='protobuf-c.h' line='702' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='reserved3' type-id='type-id-12' visibility='default' filepath='protobuf-c.h' line='704' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='ProtobufCMessageUnknownField' size-in-bits='192' is-struct='yes' visibility='default' filepath='protobuf-c.h' line='710' column='1' id='type-id-24'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='tag' type-id='type-id-10' visibility='default' filepath='protobuf-c.h' line='712' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='wire_type' type-id='type-id-6' visibility='default' filepath='protobuf-c.h' line='714' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='len' type-id='type-id-19' visibility='default' filepath='protobuf-c.h' line='716' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='data' type-id='type-id-25' visibility='default' filepath='protobuf-c.h' line='718' column='1'/>
      </data-member>
    </class-decl>
    <typedef-decl name='ProtobufCFieldDescriptor' type-id='type-id-8' filepath='protobuf-c.h' line='369' column='1' id='type-id-26'/>
    <typedef-decl name='ProtobufCIntRange' type-id='type-id-13' filepath='protobuf-c.h' line='370' column='1' id='type-id-27'/>
    <typedef-decl name='ProtobufCLabel' type-id='type-id-2' filepath='protobuf-c.h' line='300' column='1' id='type-id-1'/>
    <typedef-decl name='ProtobufCMessage' type-id='type-id-15' filepath='protobuf-c.h' line='371' column='1' id='type-id-28'/>
    <typedef-decl name='ProtobufCMessageDescriptor' type-id='type-id-18' filepath='protobuf-c.h' line='372' column='1' id='type-id-29'/>
    <typedef-decl name='ProtobufCMessageInit' type-id='type-id-30' filepath='protobuf-c.h' line='382' column='1' id='type-id-23'/>
    <typedef-decl name='ProtobufCMessageUnknownField' type-id='type-id-24' filepath='protobuf-c.h' line='373' column='1' id='type-id-31'/>
    <typedef-decl name='ProtobufCType' type-id='type-id-5' filepath='protobuf-c.h' line='328' column='1' id='type-id-4'/>
    <typedef-decl name='ProtobufCWireType' type-id='type-id-7' filepath='protobuf-c.h' line='344' column='1' id='type-id-6'/>
    <typedef-decl name='__uint8_t' type-id='type-id-32' filepath='types.h' line='38' column='1' id='type-id-33'/>
    <typedef-decl name='uint8_t' type-id='type-id-33' filepath='stdint-uintn.h' line='24' column='1' id='type-id-34'/>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='type-id-3'/>
    <type-decl name='unsigned char' size-in-bits='8' id='type-id-32'/>
    <pointer-type-def type-id='type-id-28' size-in-bits='64' id='type-id-35'/>
    <pointer-type-def type-id='type-id-31' size-in-bits='64' id='type-id-17'/>
    <qualified-type-def type-id='type-id-26' const='yes' id='type-id-36'/>
    <pointer-type-def type-id='type-id-36' size-in-bits='64' id='type-id-20'/>
    <qualified-type-def type-id='type-id-27' const='yes' id='type-id-37'/>
    <pointer-type-def type-id='type-id-37' size-in-bits='64' id='type-id-22'/>
    <qualified-type-def type-id='type-id-29' const='yes' id='type-id-38'/>
    <pointer-type-def type-id='type-id-38' size-in-bits='64' id='type-id-16'/>
    <qualified-type-def type-id='type-id-11' const='yes' id='type-id-39'/>
    <pointer-type-def type-id='type-id-39' size-in-bits='64' id='type-id-21'/>
    <pointer-type-def type-id='type-id-34' size-in-bits='64' id='type-id-25'/>
    <pointer-type-def type-id='type-id-40' size-in-bits='64' id='type-id-30'/>
    <var-decl name='rd__shape__descriptor' type-id='type-id-38' visibility='default' filepath='ascend.pb-c.h' line='217' column='1'/>
    <var-decl name='rd__output__descriptor' type-id='type-id-38' visibility='default' filepath='ascend.pb-c.h' line='218' column='1'/>
    <var-decl name='rd__input__descriptor' type-id='type-id-38' visibility='default' filepath='ascend.pb-c.h' line='219' column='1'/>
    <var-decl name='rd__scratch__descriptor' type-id='type-id-38' visibility='default' filepath='ascend.pb-c.h' line='220' column='1'/>
    <var-decl name='rd__header__descriptor' type-id='type-id-38' visibility='default' filepath='ascend.pb-c.h' line='221' column='1'/>
    <function-type size-in-bits='64' id='type-id-40'>
      <parameter type-id='type-id-35'/>
      <return type-id='type-id-41'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='check.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='type-id-42'/>
    <array-type-def dimensions='1' type-id='type-id-42' size-in-bits='8160' id='type-id-43'>
      <subrange length='1020' type-id='type-id-44' id='type-id-45'/>
    </array-type-def>
    <type-decl name='int' size-in-bits='32' id='type-id-14'/>
    <type-decl name='long int' size-in-bits='64' id='type-id-46'/>
    <class-decl name='rd_error' size-in-bits='8192' is-struct='yes' visibility='default' filepath='ringdump.h' line='23' column='1' id='type-id-47'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='code' type-id='type-id-14' visibility='default' filepath='ringdump.h' line='24' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='message' type-id='type-id-43' visibility='default' filepath='ringdump.h' line='25' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_filter' size-in-bits='1024' is-struct='yes' visibility='default' filepath='reader.h' line='49' column='1' id='type-id-48'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-10' visibility='default' filepath='reader.h' line='50' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-10' visibility='default' filepath='reader.h' line='51' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='first_step' type-id='type-id-49' visibility='default' filepath='reader.h' line='52' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='last_step' type-id='type-id-49' visibility='default' filepath='reader.h' line='52' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='rank' type-id='type-id-10' visibility='default' filepath='reader.h' line='53' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='attempt' type-id='type-id-10' visibility='default' filepath='reader.h' line='53' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='seq' type-id='type-id-50' visibility='default' filepath='reader.h' line='54' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='name' type-id='type-id-9' visibility='default' filepath='reader.h' line='55' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='glob' type-id='type-id-9' visibility='default' filepath='reader.h' line='56' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='model' type-id='type-id-9' visibility='default' filepath='reader.h' line='57' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='kinds' type-id='type-id-50' visibility='default' filepath='reader.h' line='58' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='index' type-id='type-id-10' visibility='default' filepath='reader.h' line='59' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='608'>
        <var-decl name='call' type-id='type-id-10' visibility='default' filepath='reader.h' line='59' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='more_globs' type-id='type-id-51' visibility='default' filepath='reader.h' line='60' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='excludes' type-id='type-id-51' visibility='default' filepath='reader.h' line='61' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='step_ranges' type-id='type-id-52' visibility='default' filepath='reader.h' line='62' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='ranks' type-id='type-id-53' visibility='default' filepath='reader.h' line='63' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='more_glob_count' type-id='type-id-10' visibility='default' filepath='reader.h' line='64' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='928'>
        <var-decl name='exclude_count' type-id='type-id-10' visibility='default' filepath='reader.h' line='64' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='step_range_count' type-id='type-id-10' visibility='default' filepath='reader.h' line='64' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='992'>
        <var-decl name='rank_count' type-id='type-id-10' visibility='default' filepath='reader.h' line='64' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_progress' size-in-bits='128' is-struct='yes' visibility='default' filepath='reader.h' line='145' column='1' id='type-id-54'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='report' type-id='type-id-55' visibility='default' filepath='reader.h' line='146' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='arg' type-id='type-id-12' visibility='default' filepath='reader.h' line='147' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_step_range' size-in-bits='128' is-struct='yes' visibility='default' filepath='reader.h' line='44' column='1' id='type-id-56'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='first' type-id='type-id-49' visibility='default' filepath='reader.h' line='45' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='last' type-id='type-id-49' visibility='default' filepath='reader.h' line='45' column='1'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__int64_t' type-id='type-id-46' filepath='types.h' line='44' column='1' id='type-id-57'/>
    <typedef-decl name='__uint32_t' type-id='type-id-11' filepath='types.h' line='42' column='1' id='type-id-58'/>
    <typedef-decl name='__uint64_t' type-id='type-id-44' filepath='types.h' line='45' column='1' id='type-id-59'/>
    <typedef-decl name='int64_t' type-id='type-id-57' filepath='stdint-intn.h' line='27' column='1' id='type-id-49'/>
    <typedef-decl name='uint32_t' type-id='type-id-58' filepath='stdint-uintn.h' line='26' column='1' id='type-id-10'/>
    <typedef-decl name='uint64_t' type-id='type-id-59' filepath='stdint-uintn.h' line='27' column='1' id='type-id-50'/>
    <type-decl name='unsigned int' size-in-bits='32' id='type-id-11'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='type-id-44'/>
    <pointer-type-def type-id='type-id-42' size-in-bits='64' id='type-id-60'/>
    <pointer-type-def type-id='type-id-60' size-in-bits='64' id='type-id-61'/>
    <qualified-type-def type-id='type-id-42' const='yes' id='type-id-62'/>
    <pointer-type-def type-id='type-id-62' size-in-bits='64' id='type-id-9'/>
    <qualified-type-def type-id='type-id-9' const='yes' id='type-id-63'/>
    <pointer-type-def type-id='type-id-63' size-in-bits='64' id='type-id-51'/>
    <qualified-type-def type-id='type-id-48' const='yes' id='type-id-64'/>
    <pointer-type-def type-id='type-id-64' size-in-bits='64' id='type-id-65'/>
    <qualified-type-def type-id='type-id-54' const='yes' id='type-id-66'/>
    <pointer-type-def type-id='type-id-66' size-in-bits='64' id='type-id-67'/>
    <qualified-type-def type-id='type-id-56' const='yes' id='type-id-68'/>
    <pointer-type-def type-id='type-id-68' size-in-bits='64' id='type-id-52'/>
    <qualified-type-def type-id='type-id-10' const='yes' id='type-id-69'/>
    <pointer-type-def type-id='type-id-69' size-in-bits='64' id='type-id-53'/>
    <pointer-type-def type-id='type-id-70' size-in-bits='64' id='type-id-55'/>
    <pointer-type-def type-id='type-id-47' size-in-bits='64' id='type-id-71'/>
    <pointer-type-def type-id='type-id-41' size-in-bits='64' id='type-id-12'/>
    <type-decl name='void' id='type-id-41'/>
    <function-decl name='rd_check' mangled-name='rd_check' filepath='check.c' line='307' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_check@@RINGDUMP_0.2'>
      <parameter type-id='type-id-9' name='path' filepath='check.c' line='307' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='check.c' line='307' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='check.c' line='307' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='check.c' line='307' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='check.c' line='308' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-70'>
      <parameter type-id='type-id-50'/>
      <parameter type-id='type-id-50'/>
      <parameter type-id='type-id-12'/>
      <return type-id='type-id-14'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='diff.c' language='LANG_C11'>
    <type-decl name='double' size-in-bits='64' id='type-id-72'/>
    <class-decl name='rd_diff_options' size-in-bits='320' is-struct='yes' visibility='default' filepath='reader.h' line='180' column='1' id='type-id-73'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-10' visibility='default' filepath='reader.h' line='181' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-10' visibility='default' filepath='reader.h' line='182' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='noise' type-id='type-id-9' visibility='default' filepath='reader.h' line='183' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='names' type-id='type-id-9' visibility='default' filepath='reader.h' line='184' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='tolerance' type-id='type-id-72' visibility='default' filepath='reader.h' line='185' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='save_names' type-id='type-id-9' visibility='default' filepath='reader.h' line='186' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-73' const='yes' id='type-id-74'/>
    <pointer-type-def type-id='type-id-74' size-in-bits='64' id='type-id-75'/>
    <function-decl name='rd_diff' mangled-name='rd_diff' filepath='diff.c' line='268' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_diff@@RINGDUMP_0.1'>
      <parameter type-id='type-id-9' name='a' filepath='diff.c' line='268' column='1'/>
      <parameter type-id='type-id-9' name='b' filepath='diff.c' line='268' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='diff.c' line='268' column='1'/>
      <parameter type-id='type-id-75' name='options' filepath='diff.c' line='268' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='diff.c' line='269' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='diff.c' line='269' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='diff.c' line='269' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='info.c' language='LANG_C11'>
    <function-decl name='rd_info' mangled-name='rd_info' filepath='info.c' line='187' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_info@@RINGDUMP_0.2'>
      <parameter type-id='type-id-9' name='path' filepath='info.c' line='187' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='info.c' line='187' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='info.c' line='187' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='info.c' line='187' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='info.c' line='188' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='nan.c' language='LANG_C11'>
    <function-decl name='rd_nan' mangled-name='rd_nan' filepath='nan.c' line='571' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_nan@@RINGDUMP_0.1'>
      <parameter type-id='type-id-9' name='path' filepath='nan.c' line='571' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='nan.c' line='571' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='nan.c' line='571' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='nan.c' line='571' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='nan.c' line='572' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_nan_strict' mangled-name='rd_nan_strict' filepath='nan.c' line='577' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_nan_strict@@RINGDUMP_0.2'>
      <parameter type-id='type-id-9' name='path' filepath='nan.c' line='577' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='nan.c' line='577' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='nan.c' line='577' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='nan.c' line='577' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='nan.c' line='578' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='report.c' language='LANG_C11'>
    <function-decl name='rd_report' mangled-name='rd_report' filepath='report.c' line='508' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_report@@RINGDUMP_0.1'>
      <parameter type-id='type-id-9' name='a' filepath='report.c' line='508' column='1'/>
      <parameter type-id='type-id-9' name='b' filepath='report.c' line='508' column='1'/>
      <parameter type-id='type-id-9' name='page' filepath='report.c' line='508' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='report.c' line='508' column='1'/>
      <parameter type-id='type-id-75' name='options' filepath='report.c' line='509' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='report.c' line='509' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='report.c' line='509' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='report.c' line='510' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='dtype.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-63' size-in-bits='832' id='type-id-76'>
      <subrange length='13' type-id='type-id-44' id='type-id-77'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-78' id='type-id-79'>
      <subrange length='24' type-id='type-id-44' id='type-id-80'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-81' const='yes' id='type-id-78'/>
    <function-decl name='rd_dtype_name' mangled-name='rd_dtype_name' filepath='dtype.c' line='18' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_dtype_name@@RINGDUMP_0.1'>
      <parameter type-id='type-id-10' name='dtype' filepath='dtype.c' line='18' column='1'/>
      <return type-id='type-id-9'/>
    </function-decl>
    <function-decl name='rd_kind_name' mangled-name='rd_kind_name' filepath='dtype.c' line='27' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_kind_name@@RINGDUMP_0.1'>
      <parameter type-id='type-id-10' name='kind' filepath='dtype.c' line='27' column='1'/>
      <return type-id='type-id-9'/>
    </function-decl>
    <class-decl name='rd_dtype_info' is-struct='yes' visibility='default' filepath='dtype.h' line='10' column='1' is-declaration-only='yes' id='type-id-81'/>
    <var-decl name='rd_dtypes' type-id='type-id-79' visibility='default' filepath='dtype.h' line='18' column='1'/>
    <var-decl name='rd_kind_names' type-id='type-id-76' visibility='default' filepath='dtype.h' line='19' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='error.c' language='LANG_C11'>
    <function-decl name='rd_version' mangled-name='rd_version' filepath='error.c' line='10' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_version@@RINGDUMP_0.1'>
      <return type-id='type-id-9'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='dump.c' language='LANG_C11'>
    <class-decl name='rd_tensor' size-in-bits='704' is-struct='yes' visibility='default' filepath='ringdump.h' line='168' column='1' id='type-id-82'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='169' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='170' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='data' type-id='type-id-12' visibility='default' filepath='ringdump.h' line='171' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='offset_bytes' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='172' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='shape' type-id='type-id-83' visibility='default' filepath='ringdump.h' line='173' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='strides' type-id='type-id-83' visibility='default' filepath='ringdump.h' line='174' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='ndim' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='175' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='dtype' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='176' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='device' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='177' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='device_index' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='178' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='stream' type-id='type-id-12' visibility='default' filepath='ringdump.h' line='179' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='step' type-id='type-id-49' visibility='default' filepath='ringdump.h' line='180' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='call' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='181' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='608'>
        <var-decl name='attributes' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='182' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='task_id' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='183' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='672'>
        <var-decl name='stream_id' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='184' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-49' const='yes' id='type-id-84'/>
    <pointer-type-def type-id='type-id-84' size-in-bits='64' id='type-id-83'/>
    <qualified-type-def type-id='type-id-82' const='yes' id='type-id-85'/>
    <pointer-type-def type-id='type-id-85' size-in-bits='64' id='type-id-86'/>
    <pointer-type-def type-id='type-id-87' size-in-bits='64' id='type-id-88'/>
    <pointer-type-def type-id='type-id-89' size-in-bits='64' id='type-id-90'/>
    <function-decl name='rd_tap_enabled' mangled-name='rd_tap_enabled' filepath='dump.c' line='66' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_tap_enabled@@RINGDUMP_0.1'>
      <parameter type-id='type-id-88' name='tap' filepath='dump.c' line='66' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_tap_stores' mangled-name='rd_tap_stores' filepath='dump.c' line='71' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_tap_stores@@RINGDUMP_0.2'>
      <parameter type-id='type-id-88' name='tap' filepath='dump.c' line='71' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_tap_selected' mangled-name='rd_tap_selected' filepath='dump.c' line='76' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_tap_selected@@RINGDUMP_0.1'>
      <parameter type-id='type-id-88' name='tap' filepath='dump.c' line='76' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_dump' mangled-name='rd_dump' filepath='dump.c' line='224' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_dump@@RINGDUMP_0.1'>
      <parameter type-id='type-id-88' name='tap' filepath='dump.c' line='224' column='1'/>
      <parameter type-id='type-id-86' name='tensor' filepath='dump.c' line='224' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='dump.c' line='224' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_dump_borrowed' mangled-name='rd_dump_borrowed' filepath='dump.c' line='239' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_dump_borrowed@@RINGDUMP_0.1'>
      <parameter type-id='type-id-88' name='tap' filepath='dump.c' line='239' column='1'/>
      <parameter type-id='type-id-86' name='tensor' filepath='dump.c' line='239' column='1'/>
      <parameter type-id='type-id-90' name='release' filepath='dump.c' line='239' column='1'/>
      <parameter type-id='type-id-12' name='arg' filepath='dump.c' line='239' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='dump.c' line='240' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_skip' mangled-name='rd_skip' filepath='dump.c' line='254' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_skip@@RINGDUMP_0.1'>
      <parameter type-id='type-id-88' name='tap' filepath='dump.c' line='254' column='1'/>
      <parameter type-id='type-id-9' name='reason' filepath='dump.c' line='254' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='dump.c' line='254' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <class-decl name='rd_tap' is-struct='yes' visibility='default' filepath='tap.h' line='11' column='1' is-declaration-only='yes' id='type-id-87'/>
    <function-type size-in-bits='64' id='type-id-89'>
      <parameter type-id='type-id-12'/>
      <return type-id='type-id-41'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='graph.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-91' size-in-bits='64' id='type-id-92'/>
    <function-decl name='rd_graph_end' mangled-name='rd_graph_end' filepath='graph.c' line='27' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_graph_end@@RINGDUMP_0.1'>
      <parameter type-id='type-id-92' name='graph' filepath='graph.c' line='27' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='graph.c' line='27' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_graph_replayed' mangled-name='rd_graph_replayed' filepath='graph.c' line='67' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_graph_replayed@@RINGDUMP_0.1'>
      <parameter type-id='type-id-92' name='graph' filepath='graph.c' line='67' column='1'/>
      <parameter type-id='type-id-12' name='stream' filepath='graph.c' line='67' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='graph.c' line='67' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_graph_destroy' mangled-name='rd_graph_destroy' filepath='graph.c' line='87' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_graph_destroy@@RINGDUMP_0.1'>
      <parameter type-id='type-id-92' name='graph' filepath='graph.c' line='87' column='1'/>
      <return type-id='type-id-41'/>
    </function-decl>
    <class-decl name='rd_graph' is-struct='yes' visibility='default' filepath='graph_slots.h' line='29' column='1' is-declaration-only='yes' id='type-id-91'/>
  </abi-instr>
  <abi-instr address-size='64' path='op.c' language='LANG_C11'>
    <class-decl name='rd_op_call' size-in-bits='320' is-struct='yes' visibility='default' filepath='ringdump.h' line='219' column='1' id='type-id-93'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='220' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='221' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='inputs' type-id='type-id-86' visibility='default' filepath='ringdump.h' line='222' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='outputs' type-id='type-id-86' visibility='default' filepath='ringdump.h' line='222' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='workspaces' type-id='type-id-86' visibility='default' filepath='ringdump.h' line='222' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='task_id' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='223' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='stream_id' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='223' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-93' const='yes' id='type-id-94'/>
    <pointer-type-def type-id='type-id-94' size-in-bits='64' id='type-id-95'/>
    <pointer-type-def type-id='type-id-96' size-in-bits='64' id='type-id-97'/>
    <function-decl name='rd_dump_op' mangled-name='rd_dump_op' filepath='op.c' line='58' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_dump_op@@RINGDUMP_0.1'>
      <parameter type-id='type-id-97' name='op' filepath='op.c' line='58' column='1'/>
      <parameter type-id='type-id-95' name='call' filepath='op.c' line='58' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='op.c' line='58' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <class-decl name='rd_op' is-struct='yes' visibility='default' filepath='tap_table.h' line='10' column='1' is-declaration-only='yes' id='type-id-96'/>
  </abi-instr>
  <abi-instr address-size='64' path='watch.c' language='LANG_C11'>
    <function-decl name='rd_watch' mangled-name='rd_watch' filepath='watch.c' line='51' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_watch@@RINGDUMP_0.1'>
      <parameter type-id='type-id-88' name='after' filepath='watch.c' line='51' column='1'/>
      <parameter type-id='type-id-88' name='watched' filepath='watch.c' line='51' column='1'/>
      <parameter type-id='type-id-86' name='tensor' filepath='watch.c' line='51' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='watch.c' line='51' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ascend.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-98' const='yes' id='type-id-99'/>
    <class-decl name='rd_device_ops' is-struct='yes' visibility='default' filepath='device.h' line='79' column='1' is-declaration-only='yes' id='type-id-98'/>
    <var-decl name='rd_ascend_ops' type-id='type-id-99' visibility='default' filepath='device.h' line='115' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='cuda.c' language='LANG_C11'>
    <var-decl name='rd_cuda_ops' type-id='type-id-99' visibility='default' filepath='device.h' line='115' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='device.c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='type-id-100'/>
    <var-decl name='rd_thread_is_ours' type-id='type-id-100' visibility='default' filepath='device.h' line='114' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='host.c' language='LANG_C11'>
    <var-decl name='rd_host_ops' type-id='type-id-99' visibility='default' filepath='device.h' line='115' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='opencl.c' language='LANG_C11'>
    <var-decl name='rd_opencl_ops' type-id='type-id-99' visibility='default' filepath='device.h' line='115' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='plan.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-63' size-in-bits='320' id='type-id-101'>
      <subrange length='5' type-id='type-id-44' id='type-id-102'/>
    </array-type-def>
    <var-decl name='rd_kernel_names' type-id='type-id-76' visibility='default' filepath='plan.h' line='51' column='1'/>
    <var-decl name='rd_kernel_sources' type-id='type-id-101' visibility='default' filepath='plan.h' line='55' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='attach.c' language='LANG_C11'>
    <typedef-decl name='size_t' type-id='type-id-44' filepath='stddef.h' line='214' column='1' id='type-id-19'/>
    <pointer-type-def type-id='type-id-103' size-in-bits='64' id='type-id-104'/>
    <function-decl name='rd_attach' mangled-name='rd_attach' filepath='attach.c' line='87' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_attach@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='attach.c' line='87' column='1'/>
      <parameter type-id='type-id-9' name='name' filepath='attach.c' line='87' column='1'/>
      <parameter type-id='type-id-9' name='media_type' filepath='attach.c' line='87' column='1'/>
      <parameter type-id='type-id-12' name='data' filepath='attach.c' line='87' column='1'/>
      <parameter type-id='type-id-19' name='nbytes' filepath='attach.c' line='87' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='attach.c' line='88' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <class-decl name='rd_dumper' is-struct='yes' visibility='default' filepath='dumper.h' line='10' column='1' is-declaration-only='yes' id='type-id-103'/>
  </abi-instr>
  <abi-instr address-size='64' path='failures.c' language='LANG_C11'>
    <class-decl name='rd_device_exception' size-in-bits='192' is-struct='yes' visibility='default' filepath='global.h' line='49' column='1' id='type-id-105'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-10' visibility='default' filepath='global.h' line='50' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='device_index' type-id='type-id-10' visibility='default' filepath='global.h' line='51' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='stream_id' type-id='type-id-10' visibility='default' filepath='global.h' line='51' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='task_id' type-id='type-id-10' visibility='default' filepath='global.h' line='51' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='thread_id' type-id='type-id-10' visibility='default' filepath='global.h' line='51' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='code' type-id='type-id-10' visibility='default' filepath='global.h' line='51' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-105' const='yes' id='type-id-106'/>
    <pointer-type-def type-id='type-id-106' size-in-bits='64' id='type-id-107'/>
    <pointer-type-def type-id='type-id-105' size-in-bits='64' id='type-id-108'/>
    <function-decl name='rd_armed' mangled-name='rd_armed' filepath='failures.c' line='7' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_armed@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='failures.c' line='7' column='1'/>
      <return type-id='type-id-10'/>
    </function-decl>
    <function-decl name='rd_trigger' mangled-name='rd_trigger' filepath='failures.c' line='12' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_trigger@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='failures.c' line='12' column='1'/>
      <parameter type-id='type-id-9' name='cause' filepath='failures.c' line='12' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='failures.c' line='12' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_exception' mangled-name='rd_exception' filepath='failures.c' line='36' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_exception@@RINGDUMP_0.1'>
      <parameter type-id='type-id-88' name='tap' filepath='failures.c' line='36' column='1'/>
      <parameter type-id='type-id-9' name='message' filepath='failures.c' line='36' column='1'/>
      <parameter type-id='type-id-9' name='stack' filepath='failures.c' line='36' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='failures.c' line='36' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_global_exception_add' mangled-name='rd_global_exception_add' filepath='failures.c' line='56' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_exception_add@@RINGDUMP_0.1'>
      <parameter type-id='type-id-107' name='given' filepath='failures.c' line='56' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='failures.c' line='56' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_global_exception_get' mangled-name='rd_global_exception_get' filepath='failures.c' line='65' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_exception_get@@RINGDUMP_0.1'>
      <parameter type-id='type-id-50' name='number' filepath='failures.c' line='65' column='1'/>
      <parameter type-id='type-id-108' name='exception' filepath='failures.c' line='65' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='failures.c' line='65' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='flush.c' language='LANG_C11'>
    <class-decl name='rd_counters' size-in-bits='832' is-struct='yes' visibility='default' filepath='ringdump.h' line='298' column='1' id='type-id-109'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='299' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='rank' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='300' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='attempt' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='301' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='ring_high_water' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='302' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='records' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='303' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='bytes' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='304' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='dropped' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='305' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='skipped' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='306' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='blocked_ns' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='307' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='arena_high_water_bytes' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='308' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='staging_high_water_bytes' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='309' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='io_path' type-id='type-id-9' visibility='default' filepath='ringdump.h' line='310' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='triggers' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='311' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='fetched_bytes' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='312' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='pinned_records' type-id='type-id-50' visibility='default' filepath='ringdump.h' line='313' column='1'/>
      </data-member>
    </class-decl>
    <pointer-type-def type-id='type-id-110' size-in-bits='64' id='type-id-111'/>
    <pointer-type-def type-id='type-id-109' size-in-bits='64' id='type-id-112'/>
    <function-decl name='rd_flush' mangled-name='rd_flush' filepath='flush.c' line='19' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_flush@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='flush.c' line='19' column='1'/>
      <parameter type-id='type-id-49' name='timeout_ms' filepath='flush.c' line='19' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='flush.c' line='19' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_await_triggers' mangled-name='rd_await_triggers' filepath='flush.c' line='46' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_await_triggers@@RINGDUMP_0.2'>
      <parameter type-id='type-id-104' name='dumper' filepath='flush.c' line='46' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='flush.c' line='46' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_on_wait' mangled-name='rd_on_wait' filepath='flush.c' line='72' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_on_wait@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='flush.c' line='72' column='1'/>
      <parameter type-id='type-id-111' name='interrupted' filepath='flush.c' line='72' column='1'/>
      <parameter type-id='type-id-12' name='arg' filepath='flush.c' line='72' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='flush.c' line='72' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_counters_get' mangled-name='rd_counters_get' filepath='flush.c' line='82' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_counters_get@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='flush.c' line='82' column='1'/>
      <parameter type-id='type-id-112' name='out' filepath='flush.c' line='82' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='flush.c' line='82' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-110'>
      <parameter type-id='type-id-12'/>
      <return type-id='type-id-14'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='global.c' language='LANG_C11'>
    <typedef-decl name='rd_switch_callback' type-id='type-id-113' filepath='global.h' line='42' column='1' id='type-id-114'/>
    <pointer-type-def type-id='type-id-115' size-in-bits='64' id='type-id-113'/>
    <pointer-type-def type-id='type-id-104' size-in-bits='64' id='type-id-116'/>
    <function-decl name='rd_global_flags' mangled-name='rd_global_flags' filepath='global.c' line='305' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_flags@@RINGDUMP_0.1'>
      <return type-id='type-id-10'/>
    </function-decl>
    <function-decl name='rd_global_enable' mangled-name='rd_global_enable' filepath='global.c' line='314' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_enable@@RINGDUMP_0.1'>
      <parameter type-id='type-id-50' name='switches' filepath='global.c' line='314' column='1'/>
      <parameter type-id='type-id-9' name='json' filepath='global.c' line='314' column='1'/>
      <parameter type-id='type-id-19' name='nbytes' filepath='global.c' line='314' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='global.c' line='314' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_global_disable' mangled-name='rd_global_disable' filepath='global.c' line='330' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_disable@@RINGDUMP_0.1'>
      <parameter type-id='type-id-71' name='err' filepath='global.c' line='330' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_global_dumper' mangled-name='rd_global_dumper' filepath='global.c' line='352' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_dumper@@RINGDUMP_0.1'>
      <parameter type-id='type-id-116' name='dumper' filepath='global.c' line='352' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='global.c' line='352' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_global_register' mangled-name='rd_global_register' filepath='global.c' line='378' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_register@@RINGDUMP_0.1'>
      <parameter type-id='type-id-10' name='id' filepath='global.c' line='378' column='1'/>
      <parameter type-id='type-id-114' name='on_enable' filepath='global.c' line='378' column='1'/>
      <parameter type-id='type-id-114' name='on_disable' filepath='global.c' line='378' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='global.c' line='378' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_global_close' mangled-name='rd_global_close' filepath='global.c' line='391' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_global_close@@RINGDUMP_0.1'>
      <parameter type-id='type-id-71' name='err' filepath='global.c' line='391' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-115'>
      <parameter type-id='type-id-50'/>
      <parameter type-id='type-id-9'/>
      <parameter type-id='type-id-19'/>
      <return type-id='type-id-14'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='lifetime.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-117' const='yes' id='type-id-118'/>
    <pointer-type-def type-id='type-id-118' size-in-bits='64' id='type-id-119'/>
    <function-decl name='rd_open' mangled-name='rd_open' filepath='lifetime.c' line='92' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_open@@RINGDUMP_0.1'>
      <parameter type-id='type-id-116' name='out' filepath='lifetime.c' line='92' column='1'/>
      <parameter type-id='type-id-9' name='path' filepath='lifetime.c' line='92' column='1'/>
      <parameter type-id='type-id-119' name='given' filepath='lifetime.c' line='92' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='lifetime.c' line='92' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_prepare_device' mangled-name='rd_prepare_device' filepath='lifetime.c' line='124' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_prepare_device@@RINGDUMP_0.2'>
      <parameter type-id='type-id-104' name='dumper' filepath='lifetime.c' line='124' column='1'/>
      <parameter type-id='type-id-10' name='device' filepath='lifetime.c' line='124' column='1'/>
      <parameter type-id='type-id-10' name='device_index' filepath='lifetime.c' line='124' column='1'/>
      <parameter type-id='type-id-12' name='stream' filepath='lifetime.c' line='124' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='lifetime.c' line='125' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_close' mangled-name='rd_close' filepath='lifetime.c' line='151' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_close@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='lifetime.c' line='151' column='1'/>
      <parameter type-id='type-id-49' name='timeout_ms' filepath='lifetime.c' line='151' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='lifetime.c' line='151' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <class-decl name='rd_config' is-struct='yes' visibility='default' filepath='config.h' line='19' column='1' is-declaration-only='yes' id='type-id-117'/>
  </abi-instr>
  <abi-instr address-size='64' path='registry.c' language='LANG_C11'>
    <class-decl name='rd_op_info' size-in-bits='384' is-struct='yes' visibility='default' filepath='ringdump.h' line='203' column='1' id='type-id-120'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='204' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='205' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='type-id-9' visibility='default' filepath='ringdump.h' line='206' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='model' type-id='type-id-9' visibility='default' filepath='ringdump.h' line='207' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='op_type' type-id='type-id-9' visibility='default' filepath='ringdump.h' line='208' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='input_count' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='209' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='output_count' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='209' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='workspace_count' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='209' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='reserved' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='210' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_tap_info' size-in-bits='320' is-struct='yes' visibility='default' filepath='ringdump.h' line='140' column='1' id='type-id-121'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='141' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='kind' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='142' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='name' type-id='type-id-9' visibility='default' filepath='ringdump.h' line='143' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='model' type-id='type-id-9' visibility='default' filepath='ringdump.h' line='144' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='op_type' type-id='type-id-9' visibility='default' filepath='ringdump.h' line='145' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='index' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='146' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='flags' type-id='type-id-10' visibility='default' filepath='ringdump.h' line='147' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-120' const='yes' id='type-id-122'/>
    <pointer-type-def type-id='type-id-122' size-in-bits='64' id='type-id-123'/>
    <qualified-type-def type-id='type-id-121' const='yes' id='type-id-124'/>
    <pointer-type-def type-id='type-id-124' size-in-bits='64' id='type-id-125'/>
    <pointer-type-def type-id='type-id-92' size-in-bits='64' id='type-id-126'/>
    <pointer-type-def type-id='type-id-97' size-in-bits='64' id='type-id-127'/>
    <pointer-type-def type-id='type-id-88' size-in-bits='64' id='type-id-128'/>
    <pointer-type-def type-id='type-id-10' size-in-bits='64' id='type-id-129'/>
    <class-decl name='rd_graph' is-struct='yes' visibility='default' is-declaration-only='yes' id='type-id-130'/>
    <function-decl name='rd_tap_get' mangled-name='rd_tap_get' filepath='registry.c' line='34' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_tap_get@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='registry.c' line='34' column='1'/>
      <parameter type-id='type-id-125' name='given' filepath='registry.c' line='34' column='1'/>
      <parameter type-id='type-id-128' name='tap' filepath='registry.c' line='34' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='registry.c' line='34' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_op_get' mangled-name='rd_op_get' filepath='registry.c' line='71' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_op_get@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='registry.c' line='71' column='1'/>
      <parameter type-id='type-id-123' name='given' filepath='registry.c' line='71' column='1'/>
      <parameter type-id='type-id-127' name='out' filepath='registry.c' line='71' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='registry.c' line='71' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_attributes_get' mangled-name='rd_attributes_get' filepath='registry.c' line='105' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_attributes_get@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='registry.c' line='105' column='1'/>
      <parameter type-id='type-id-9' name='json' filepath='registry.c' line='105' column='1'/>
      <parameter type-id='type-id-129' name='attributes' filepath='registry.c' line='105' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='registry.c' line='105' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_graph_begin' mangled-name='rd_graph_begin' filepath='registry.c' line='121' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_graph_begin@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='registry.c' line='121' column='1'/>
      <parameter type-id='type-id-126' name='graph' filepath='registry.c' line='121' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='registry.c' line='121' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='steps.c' language='LANG_C11'>
    <function-decl name='rd_step' mangled-name='rd_step' filepath='steps.c' line='104' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_step@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='steps.c' line='104' column='1'/>
      <parameter type-id='type-id-49' name='step' filepath='steps.c' line='104' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='steps.c' line='104' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_reconfigure' mangled-name='rd_reconfigure' filepath='steps.c' line='126' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_reconfigure@@RINGDUMP_0.1'>
      <parameter type-id='type-id-104' name='dumper' filepath='steps.c' line='126' column='1'/>
      <parameter type-id='type-id-119' name='config' filepath='steps.c' line='126' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='steps.c' line='126' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='ascend_export.c' language='LANG_C11'>
    <qualified-type-def type-id='type-id-131' const='yes' id='type-id-132'/>
    <class-decl name='rd_export_format' is-struct='yes' visibility='default' filepath='export.h' line='32' column='1' is-declaration-only='yes' id='type-id-131'/>
    <var-decl name='rd_ascend_format' type-id='type-id-132' visibility='default' filepath='export.h' line='37' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='ascend_file.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-63' size-in-bits='1920' id='type-id-133'>
      <subrange length='30' type-id='type-id-44' id='type-id-134'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-135' id='type-id-136'>
      <subrange length='24' type-id='type-id-44' id='type-id-80'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-137' const='yes' id='type-id-135'/>
    <class-decl name='rd_ascend_dtype' is-struct='yes' visibility='default' filepath='ascend.h' line='15' column='1' is-declaration-only='yes' id='type-id-137'/>
    <var-decl name='rd_ascend_dtypes' type-id='type-id-136' visibility='default' filepath='ascend.h' line='19' column='1'/>
    <var-decl name='rd_ascend_formats' type-id='type-id-133' visibility='default' filepath='ascend.h' line='20' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='ascend_import.c' language='LANG_C11'>
    <function-decl name='rd_import' mangled-name='rd_import' filepath='ascend_import.c' line='135' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_import@@RINGDUMP_0.1'>
      <parameter type-id='type-id-9' name='folder' filepath='ascend_import.c' line='135' column='1'/>
      <parameter type-id='type-id-9' name='path' filepath='ascend_import.c' line='135' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='ascend_import.c' line='135' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='ascend_import.c' line='135' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='ascend_import.c' line='136' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='export.c' language='LANG_C11'>
    <function-decl name='rd_export' mangled-name='rd_export' filepath='export.c' line='314' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_export@@RINGDUMP_0.1'>
      <parameter type-id='type-id-9' name='path' filepath='export.c' line='314' column='1'/>
      <parameter type-id='type-id-9' name='format' filepath='export.c' line='314' column='1'/>
      <parameter type-id='type-id-9' name='folder' filepath='export.c' line='314' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='export.c' line='314' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='export.c' line='315' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='export.c' line='315' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='export.c' line='315' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='folder_import.c' language='LANG_C11'>
    <function-decl name='rd_import_as' mangled-name='rd_import_as' filepath='folder_import.c' line='214' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_import_as@@RINGDUMP_0.2'>
      <parameter type-id='type-id-9' name='folder' filepath='folder_import.c' line='214' column='1'/>
      <parameter type-id='type-id-9' name='format' filepath='folder_import.c' line='214' column='1'/>
      <parameter type-id='type-id-9' name='path' filepath='folder_import.c' line='214' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='folder_import.c' line='214' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='folder_import.c' line='215' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='folder_import.c' line='215' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='npy.c' language='LANG_C11'>
    <var-decl name='rd_npy_format' type-id='type-id-132' visibility='default' filepath='export.h' line='37' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='repro.c' language='LANG_C11'>
    <function-decl name='rd_repro' mangled-name='rd_repro' filepath='repro.c' line='123' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_repro@@RINGDUMP_0.2'>
      <parameter type-id='type-id-9' name='path' filepath='repro.c' line='123' column='1'/>
      <parameter type-id='type-id-9' name='folder' filepath='repro.c' line='123' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='repro.c' line='123' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='repro.c' line='123' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='repro.c' line='124' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='repro.c' line='124' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='safetensors.c' language='LANG_C11'>
    <var-decl name='rd_safetensors_format' type-id='type-id-132' visibility='default' filepath='export.h' line='37' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='cursor.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-49' size-in-bits='1024' id='type-id-138'>
      <subrange length='16' type-id='type-id-44' id='type-id-139'/>
    </array-type-def>
    <class-decl name='rd_record' size-in-bits='2112' is-struct='yes' visibility='default' filepath='reader.h' line='91' column='1' id='type-id-140'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='rank' type-id='type-id-10' visibility='default' filepath='reader.h' line='92' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='attempt' type-id='type-id-10' visibility='default' filepath='reader.h' line='92' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='step' type-id='type-id-49' visibility='default' filepath='reader.h' line='93' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='seq' type-id='type-id-50' visibility='default' filepath='reader.h' line='94' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='model' type-id='type-id-9' visibility='default' filepath='reader.h' line='95' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='op_type' type-id='type-id-9' visibility='default' filepath='reader.h' line='95' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='name' type-id='type-id-9' visibility='default' filepath='reader.h' line='95' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='kind' type-id='type-id-10' visibility='default' filepath='reader.h' line='96' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='index' type-id='type-id-10' visibility='default' filepath='reader.h' line='96' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='call' type-id='type-id-10' visibility='default' filepath='reader.h' line='96' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='480'>
        <var-decl name='flags' type-id='type-id-10' visibility='default' filepath='reader.h' line='97' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='tap_flags' type-id='type-id-10' visibility='default' filepath='reader.h' line='98' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='544'>
        <var-decl name='dtype' type-id='type-id-10' visibility='default' filepath='reader.h' line='99' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='ndim' type-id='type-id-10' visibility='default' filepath='reader.h' line='99' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='shape' type-id='type-id-138' visibility='default' filepath='reader.h' line='100' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1664'>
        <var-decl name='nbytes' type-id='type-id-50' visibility='default' filepath='reader.h' line='101' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1728'>
        <var-decl name='time_ns' type-id='type-id-50' visibility='default' filepath='reader.h' line='102' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1792'>
        <var-decl name='device' type-id='type-id-10' visibility='default' filepath='reader.h' line='103' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1824'>
        <var-decl name='device_index' type-id='type-id-10' visibility='default' filepath='reader.h' line='103' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1856'>
        <var-decl name='task_id' type-id='type-id-10' visibility='default' filepath='reader.h' line='103' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1888'>
        <var-decl name='stream_id' type-id='type-id-10' visibility='default' filepath='reader.h' line='103' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1920'>
        <var-decl name='attributes' type-id='type-id-9' visibility='default' filepath='reader.h' line='104' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1984'>
        <var-decl name='stats' type-id='type-id-141' visibility='default' filepath='reader.h' line='105' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2048'>
        <var-decl name='payload' type-id='type-id-10' visibility='default' filepath='reader.h' line='106' column='1'/>
      </data-member>
    </class-decl>
    <class-decl name='rd_stats' size-in-bits='704' is-struct='yes' visibility='default' filepath='reader.h' line='75' column='1' id='type-id-142'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='min' type-id='type-id-143' visibility='default' filepath='reader.h' line='76' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='max' type-id='type-id-143' visibility='default' filepath='reader.h' line='76' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='mean' type-id='type-id-72' visibility='default' filepath='reader.h' line='77' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='l2' type-id='type-id-72' visibility='default' filepath='reader.h' line='77' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='finite' type-id='type-id-50' visibility='default' filepath='reader.h' line='78' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='nan' type-id='type-id-50' visibility='default' filepath='reader.h' line='78' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='pos_inf' type-id='type-id-50' visibility='default' filepath='reader.h' line='78' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='neg_inf' type-id='type-id-50' visibility='default' filepath='reader.h' line='78' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='zeros' type-id='type-id-50' visibility='default' filepath='reader.h' line='78' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='hash' type-id='type-id-50' visibility='default' filepath='reader.h' line='79' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='numeric' type-id='type-id-10' visibility='default' filepath='reader.h' line='80' column='1'/>
      </data-member>
    </class-decl>
    <union-decl name='rd_number' size-in-bits='64' visibility='default' filepath='reader.h' line='67' column='1' id='type-id-143'>
      <data-member access='public'>
        <var-decl name='f' type-id='type-id-72' visibility='default' filepath='reader.h' line='68' column='1'/>
      </data-member>
      <data-member access='public'>
        <var-decl name='i' type-id='type-id-49' visibility='default' filepath='reader.h' line='69' column='1'/>
      </data-member>
      <data-member access='public'>
        <var-decl name='u' type-id='type-id-50' visibility='default' filepath='reader.h' line='70' column='1'/>
      </data-member>
    </union-decl>
    <qualified-type-def type-id='type-id-140' const='yes' id='type-id-144'/>
    <pointer-type-def type-id='type-id-144' size-in-bits='64' id='type-id-145'/>
    <pointer-type-def type-id='type-id-145' size-in-bits='64' id='type-id-146'/>
    <qualified-type-def type-id='type-id-142' const='yes' id='type-id-147'/>
    <pointer-type-def type-id='type-id-147' size-in-bits='64' id='type-id-141'/>
    <pointer-type-def type-id='type-id-148' size-in-bits='64' id='type-id-149'/>
    <pointer-type-def type-id='type-id-149' size-in-bits='64' id='type-id-150'/>
    <pointer-type-def type-id='type-id-151' size-in-bits='64' id='type-id-152'/>
    <function-decl name='rd_cursor_next' mangled-name='rd_cursor_next' filepath='cursor.c' line='335' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_next@@RINGDUMP_0.1'>
      <parameter type-id='type-id-149' name='c' filepath='cursor.c' line='335' column='1'/>
      <parameter type-id='type-id-146' name='record' filepath='cursor.c' line='335' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='cursor.c' line='335' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_cursor_open' mangled-name='rd_cursor_open' filepath='cursor.c' line='360' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_open@@RINGDUMP_0.1'>
      <parameter type-id='type-id-150' name='cursor' filepath='cursor.c' line='360' column='1'/>
      <parameter type-id='type-id-152' name='run' filepath='cursor.c' line='360' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='cursor.c' line='360' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='cursor.c' line='360' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_cursor_close' mangled-name='rd_cursor_close' filepath='cursor.c' line='379' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_close@@RINGDUMP_0.1'>
      <parameter type-id='type-id-149' name='c' filepath='cursor.c' line='379' column='1'/>
      <return type-id='type-id-41'/>
    </function-decl>
    <class-decl name='rd_run' is-struct='yes' visibility='default' filepath='run.h' line='30' column='1' is-declaration-only='yes' id='type-id-151'/>
    <class-decl name='rd_cursor' is-struct='yes' visibility='default' filepath='run.h' line='156' column='1' is-declaration-only='yes' id='type-id-148'/>
  </abi-instr>
  <abi-instr address-size='64' path='events.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-153' size-in-bits='64' id='type-id-154'/>
    <pointer-type-def type-id='type-id-19' size-in-bits='64' id='type-id-155'/>
    <pointer-type-def type-id='type-id-12' size-in-bits='64' id='type-id-156'/>
    <function-decl name='rd_run_events' mangled-name='rd_run_events' filepath='events.c' line='131' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_events@@RINGDUMP_0.1'>
      <parameter type-id='type-id-152' name='run' filepath='events.c' line='131' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='events.c' line='131' column='1'/>
      <parameter type-id='type-id-154' name='each' filepath='events.c' line='131' column='1'/>
      <parameter type-id='type-id-12' name='arg' filepath='events.c' line='132' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='events.c' line='132' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_run_attachment' mangled-name='rd_run_attachment' filepath='events.c' line='192' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_attachment@@RINGDUMP_0.1'>
      <parameter type-id='type-id-152' name='run' filepath='events.c' line='192' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='events.c' line='192' column='1'/>
      <parameter type-id='type-id-9' name='name' filepath='events.c' line='192' column='1'/>
      <parameter type-id='type-id-156' name='data' filepath='events.c' line='192' column='1'/>
      <parameter type-id='type-id-155' name='nbytes' filepath='events.c' line='192' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='events.c' line='193' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-153'>
      <parameter type-id='type-id-9'/>
      <parameter type-id='type-id-12'/>
      <return type-id='type-id-14'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='explain.c' language='LANG_C11'>
    <function-decl name='rd_run_explain' mangled-name='rd_run_explain' filepath='explain.c' line='143' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_explain@@RINGDUMP_0.1'>
      <parameter type-id='type-id-152' name='run' filepath='explain.c' line='143' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='explain.c' line='143' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='explain.c' line='143' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='json.c' language='LANG_C11'>
    <function-decl name='rd_cursor_json' mangled-name='rd_cursor_json' filepath='json.c' line='133' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_json@@RINGDUMP_0.1'>
      <parameter type-id='type-id-149' name='c' filepath='json.c' line='133' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='json.c' line='133' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='json.c' line='133' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='last_step.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-49' size-in-bits='64' id='type-id-157'/>
    <function-decl name='rd_run_last_step' mangled-name='rd_run_last_step' filepath='last_step.c' line='17' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_last_step@@RINGDUMP_0.2'>
      <parameter type-id='type-id-152' name='run' filepath='last_step.c' line='17' column='1'/>
      <parameter type-id='type-id-65' name='filter' filepath='last_step.c' line='17' column='1'/>
      <parameter type-id='type-id-157' name='step' filepath='last_step.c' line='17' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='last_step.c' line='17' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='payload.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-143' size-in-bits='64' id='type-id-158'/>
    <function-decl name='rd_cursor_read' mangled-name='rd_cursor_read' filepath='payload.c' line='140' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_read@@RINGDUMP_0.1'>
      <parameter type-id='type-id-149' name='c' filepath='payload.c' line='140' column='1'/>
      <parameter type-id='type-id-50' name='offset' filepath='payload.c' line='140' column='1'/>
      <parameter type-id='type-id-12' name='buffer' filepath='payload.c' line='140' column='1'/>
      <parameter type-id='type-id-19' name='nbytes' filepath='payload.c' line='140' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='payload.c' line='140' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_cursor_values' mangled-name='rd_cursor_values' filepath='payload.c' line='164' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_cursor_values@@RINGDUMP_0.1'>
      <parameter type-id='type-id-149' name='c' filepath='payload.c' line='164' column='1'/>
      <parameter type-id='type-id-50' name='first' filepath='payload.c' line='164' column='1'/>
      <parameter type-id='type-id-158' name='values' filepath='payload.c' line='164' column='1'/>
      <parameter type-id='type-id-19' name='count' filepath='payload.c' line='164' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='payload.c' line='164' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='recover.c' language='LANG_C11'>
    <function-decl name='rd_recover' mangled-name='rd_recover' filepath='recover.c' line='294' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_recover@@RINGDUMP_0.1'>
      <parameter type-id='type-id-9' name='path' filepath='recover.c' line='294' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='recover.c' line='294' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='recover.c' line='294' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='run.c' language='LANG_C11'>
    <class-decl name='rd_status' size-in-bits='576' is-struct='yes' visibility='default' filepath='reader.h' line='20' column='1' id='type-id-159'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='records' type-id='type-id-50' visibility='default' filepath='reader.h' line='21' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='dropped' type-id='type-id-50' visibility='default' filepath='reader.h' line='22' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='skipped' type-id='type-id-50' visibility='default' filepath='reader.h' line='23' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='first_step' type-id='type-id-49' visibility='default' filepath='reader.h' line='24' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='last_step' type-id='type-id-49' visibility='default' filepath='reader.h' line='24' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='ranks' type-id='type-id-10' visibility='default' filepath='reader.h' line='25' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='missing_ranks' type-id='type-id-10' visibility='default' filepath='reader.h' line='26' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='live_ranks' type-id='type-id-10' visibility='default' filepath='reader.h' line='27' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='cut_attempts' type-id='type-id-10' visibility='default' filepath='reader.h' line='28' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='damaged_files' type-id='type-id-10' visibility='default' filepath='reader.h' line='29' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='480'>
        <var-decl name='evicted_files' type-id='type-id-10' visibility='default' filepath='reader.h' line='30' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='complete' type-id='type-id-10' visibility='default' filepath='reader.h' line='31' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-151' const='yes' id='type-id-160'/>
    <pointer-type-def type-id='type-id-160' size-in-bits='64' id='type-id-161'/>
    <qualified-type-def type-id='type-id-159' const='yes' id='type-id-162'/>
    <pointer-type-def type-id='type-id-162' size-in-bits='64' id='type-id-163'/>
    <pointer-type-def type-id='type-id-152' size-in-bits='64' id='type-id-164'/>
    <function-decl name='rd_run_open' mangled-name='rd_run_open' filepath='run.c' line='232' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_open@@RINGDUMP_0.1'>
      <parameter type-id='type-id-164' name='run' filepath='run.c' line='232' column='1'/>
      <parameter type-id='type-id-9' name='path' filepath='run.c' line='232' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='run.c' line='232' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_run_refresh' mangled-name='rd_run_refresh' filepath='run.c' line='242' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_refresh@@RINGDUMP_0.1'>
      <parameter type-id='type-id-152' name='run' filepath='run.c' line='242' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='run.c' line='242' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_run_close' mangled-name='rd_run_close' filepath='run.c' line='247' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_close@@RINGDUMP_0.1'>
      <parameter type-id='type-id-152' name='run' filepath='run.c' line='247' column='1'/>
      <return type-id='type-id-41'/>
    </function-decl>
    <function-decl name='rd_run_status' mangled-name='rd_run_status' filepath='run.c' line='258' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_run_status@@RINGDUMP_0.1'>
      <parameter type-id='type-id-161' name='run' filepath='run.c' line='258' column='1'/>
      <return type-id='type-id-163'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='verify.c' language='LANG_C11'>
    <function-decl name='rd_verify' mangled-name='rd_verify' filepath='verify.c' line='165' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_verify@@RINGDUMP_0.1'>
      <parameter type-id='type-id-9' name='path' filepath='verify.c' line='165' column='1'/>
      <parameter type-id='type-id-67' name='progress' filepath='verify.c' line='165' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='verify.c' line='165' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='verify.c' line='165' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='acl.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-63' size-in-bits='384' id='type-id-165'>
      <subrange length='6' type-id='type-id-44' id='type-id-166'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-63' size-in-bits='512' id='type-id-167'>
      <subrange length='8' type-id='type-id-44' id='type-id-168'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-63' size-in-bits='infinite' id='type-id-169'>
      <subrange length='infinite' id='type-id-170'/>
    </array-type-def>
    <var-decl name='rd_acl_stat_names' type-id='type-id-169' visibility='default' filepath='acl.h' line='11' column='1'/>
    <var-decl name='rd_scene_names' type-id='type-id-169' visibility='default' filepath='acl.h' line='11' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='config.c' language='LANG_C11'>
    <pointer-type-def type-id='type-id-117' size-in-bits='64' id='type-id-171'/>
    <pointer-type-def type-id='type-id-171' size-in-bits='64' id='type-id-172'/>
    <pointer-type-def type-id='type-id-173' size-in-bits='64' id='type-id-174'/>
    <function-decl name='rd_config_parse' mangled-name='rd_config_parse' filepath='config.c' line='204' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_parse@@RINGDUMP_0.1'>
      <parameter type-id='type-id-171' name='config' filepath='config.c' line='204' column='1'/>
      <parameter type-id='type-id-9' name='json' filepath='config.c' line='204' column='1'/>
      <parameter type-id='type-id-19' name='nbytes' filepath='config.c' line='204' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='config.c' line='204' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_config_load' mangled-name='rd_config_load' filepath='config.c' line='230' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_load@@RINGDUMP_0.1'>
      <parameter type-id='type-id-171' name='config' filepath='config.c' line='230' column='1'/>
      <parameter type-id='type-id-9' name='path' filepath='config.c' line='230' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='config.c' line='230' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_config_set' mangled-name='rd_config_set' filepath='config.c' line='320' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_set@@RINGDUMP_0.1'>
      <parameter type-id='type-id-171' name='config' filepath='config.c' line='320' column='1'/>
      <parameter type-id='type-id-9' name='option' filepath='config.c' line='320' column='1'/>
      <parameter type-id='type-id-9' name='value' filepath='config.c' line='320' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='config.c' line='320' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_config_on_warning' mangled-name='rd_config_on_warning' filepath='config.c' line='341' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_on_warning@@RINGDUMP_0.1'>
      <parameter type-id='type-id-171' name='config' filepath='config.c' line='341' column='1'/>
      <parameter type-id='type-id-174' name='warn' filepath='config.c' line='341' column='1'/>
      <parameter type-id='type-id-12' name='arg' filepath='config.c' line='341' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='config.c' line='342' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_config_create' mangled-name='rd_config_create' filepath='config.c' line='368' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_create@@RINGDUMP_0.1'>
      <parameter type-id='type-id-172' name='config' filepath='config.c' line='368' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='config.c' line='368' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_config_destroy' mangled-name='rd_config_destroy' filepath='config.c' line='443' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_destroy@@RINGDUMP_0.1'>
      <parameter type-id='type-id-171' name='config' filepath='config.c' line='443' column='1'/>
      <return type-id='type-id-41'/>
    </function-decl>
    <function-type size-in-bits='64' id='type-id-173'>
      <parameter type-id='type-id-9'/>
      <parameter type-id='type-id-12'/>
      <return type-id='type-id-41'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='describe.c' language='LANG_C11'>
    <function-decl name='rd_config_describe' mangled-name='rd_config_describe' filepath='describe.c' line='253' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_config_describe@@RINGDUMP_0.1'>
      <parameter type-id='type-id-119' name='config' filepath='describe.c' line='253' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='describe.c' line='253' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='describe.c' line='253' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='options.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-63' size-in-bits='256' id='type-id-175'>
      <subrange length='4' type-id='type-id-44' id='type-id-176'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-177' id='type-id-178'>
      <subrange length='36' type-id='type-id-44' id='type-id-179'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-177' size-in-bits='infinite' id='type-id-180'>
      <subrange length='infinite' id='type-id-170'/>
    </array-type-def>
    <qualified-type-def type-id='type-id-181' const='yes' id='type-id-177'/>
    <var-decl name='rd_trigger_signal_names' type-id='type-id-169' visibility='default' filepath='options.h' line='17' column='1'/>
    <var-decl name='rd_trigger_stat_names' type-id='type-id-169' visibility='default' filepath='options.h' line='17' column='1'/>
    <class-decl name='rd_option' is-struct='yes' visibility='default' filepath='options.h' line='38' column='1' is-declaration-only='yes' id='type-id-181'/>
    <var-decl name='rd_options' type-id='type-id-180' visibility='default' filepath='options.h' line='49' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='stats.c' language='LANG_C11'>
    <var-decl name='rd_no_stats' type-id='type-id-147' visibility='default' filepath='stats.h' line='31' column='1'/>
  </abi-instr>
  <abi-instr address-size='64' path='doctor.c' language='LANG_C11'>
    <function-decl name='rd_doctor' mangled-name='rd_doctor' filepath='doctor.c' line='127' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_doctor@@RINGDUMP_0.1'>
      <parameter type-id='type-id-9' name='folder' filepath='doctor.c' line='127' column='1'/>
      <parameter type-id='type-id-61' name='json' filepath='doctor.c' line='127' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='doctor.c' line='127' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='file.c' language='LANG_C11'>
    <class-decl name='rd_buffer' size-in-bits='384' is-struct='yes' visibility='default' filepath='file.h' line='16' column='1' id='type-id-182'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='type-id-10' visibility='default' filepath='file.h' line='17' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='type-id-10' visibility='default' filepath='file.h' line='18' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='data' type-id='type-id-12' visibility='default' filepath='file.h' line='19' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='offset_bytes' type-id='type-id-50' visibility='default' filepath='file.h' line='20' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='nbytes' type-id='type-id-50' visibility='default' filepath='file.h' line='21' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='device' type-id='type-id-10' visibility='default' filepath='file.h' line='22' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='device_index' type-id='type-id-10' visibility='default' filepath='file.h' line='23' column='1'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='stream' type-id='type-id-12' visibility='default' filepath='file.h' line='24' column='1'/>
      </data-member>
    </class-decl>
    <qualified-type-def type-id='type-id-182' const='yes' id='type-id-183'/>
    <pointer-type-def type-id='type-id-183' size-in-bits='64' id='type-id-184'/>
    <pointer-type-def type-id='type-id-185' size-in-bits='64' id='type-id-186'/>
    <pointer-type-def type-id='type-id-186' size-in-bits='64' id='type-id-187'/>
    <class-decl name='rd_file' is-struct='yes' visibility='default' filepath='file.c' line='21' column='1' is-declaration-only='yes' id='type-id-185'/>
    <function-decl name='rd_file_open' mangled-name='rd_file_open' filepath='file.c' line='215' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_file_open@@RINGDUMP_0.1'>
      <parameter type-id='type-id-187' name='file' filepath='file.c' line='215' column='1'/>
      <parameter type-id='type-id-9' name='path' filepath='file.c' line='215' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='file.c' line='215' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_file_dump' mangled-name='rd_file_dump' filepath='file.c' line='220' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_file_dump@@RINGDUMP_0.1'>
      <parameter type-id='type-id-186' name='f' filepath='file.c' line='220' column='1'/>
      <parameter type-id='type-id-184' name='given' filepath='file.c' line='220' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='file.c' line='220' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_file_close' mangled-name='rd_file_close' filepath='file.c' line='254' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_file_close@@RINGDUMP_0.1'>
      <parameter type-id='type-id-187' name='file' filepath='file.c' line='254' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='file.c' line='254' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_file_write' mangled-name='rd_file_write' filepath='file.c' line='264' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_file_write@@RINGDUMP_0.1'>
      <parameter type-id='type-id-9' name='path' filepath='file.c' line='264' column='1'/>
      <parameter type-id='type-id-184' name='given' filepath='file.c' line='264' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='file.c' line='264' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
    <function-decl name='rd_file_write_text' mangled-name='rd_file_write_text' filepath='file.c' line='282' column='1' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='rd_file_write_text@@RINGDUMP_0.1'>
      <parameter type-id='type-id-9' name='path' filepath='file.c' line='282' column='1'/>
      <parameter type-id='type-id-9' name='text' filepath='file.c' line='282' column='1'/>
      <parameter type-id='type-id-71' name='err' filepath='file.c' line='282' column='1'/>
      <return type-id='type-id-14'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='intake.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='type-id-62' size-in-bits='144' id='type-id-188'>
      <subrange length='18' type-id='type-id-44' id='type-id-189'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-62' size-in-bits='152' id='type-id-190'>
      <subrange length='19' type-id='type-id-44' id='type-id-191'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='type-id-62' size-in-bits='infinite' id='type-id-192'>
      <subrange length='infinite' id='type-id-170'/>
    </array-type-def>
    <var-decl name='rd_loss_to_device' type-id='type-id-192' visibility='default' filepath='intake.h' line='13' column='1'/>
    <var-decl name='rd_loss_to_failure' type-id='type-id-192' visibility='default' filepath='intake.h' line='14' column='1'/>
  </abi-instr>
</abi-corpus>
